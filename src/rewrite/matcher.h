#pragma once

#include "rewrite/expr.h"

namespace planish {

/// One way in which an expression fits the graph.
struct Binding {
  /// The root first. A node may occur twice.
  std::vector<const Node*> nodes;
  std::vector<std::pair<std::string, const Value*>> captures;
};

/// Calls `accept` with each way in which `expr` fits at `root`, until it returns true; returns whether it
/// did. A match stays within the root's own graph, and within the nodes that `available` allows.
bool for_each_binding(const Expr& expr, const Node& root, const std::function<bool(const Node&)>& available,
                      const std::function<bool(const Binding&)>& accept);

}  // namespace planish
