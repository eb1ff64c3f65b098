#pragma once

#include <limits>

#include "base/progress.h"
#include "rewrite/pattern.h"

namespace planish {

struct EngineOptions {
  Evaluator evaluator;
  /// Ids of steps to list but not apply.
  std::set<std::string> disabled;
  /// Variables have their last values, so rewrites may use them up like other constants.
  bool frozen = false;
  /// Verifies the graph's links and groups after every step.
  bool checked = false;
  /// No step is applied after this many, so that a bad one can be found by bisection.
  size_t fuel = std::numeric_limits<size_t>::max();
  /// Lets the user cancel.
  const Progress* progress = nullptr;
};

/// Runs patterns on a normalized model, and records each step and refusal in a plan. It owns the safety
/// rules: no inner value of a match may be used outside it, a replacement keeps types, shapes and output
/// names, constants are never changed in place, and no variable drops out of the computation.
class Engine {
 public:
  Engine(EngineOptions options, Plan& plan) : options_(std::move(options)), plan_(plan) {}

  /// Applies replacements until none fits. At each node the first pattern that fits wins.
  void rewrite(Model& model, Phase phase, const Patterns& patterns);

  /// Makes a group of each match.
  void fuse(Model& model, const Patterns& patterns);

  /// Matches that share no node, in the order of their roots. Later roots choose first, so that a pattern
  /// gets its longest form. The matches refer to `patterns`, to `model` and to this engine.
  std::vector<Match> claim(const Model& model, Phase phase, const Patterns& patterns);

 private:
  using Available = std::function<bool(const Node&)>;

  std::optional<Match> find_match(const Model& model, const Node& root, const Pattern& pattern,
                                  const Available& available);
  /// Empty if the step is turned off, in which case it is listed.
  std::optional<Step> next_step(const Match& match);
  void record(Step step);
  bool sweep(Model& model, const Graph& graph, const Patterns& patterns);
  /// On success, `resume` becomes the first new node, if there is one.
  bool apply(Model& model, const Match& match, std::list<Node>::const_iterator& resume);

  EngineOptions options_;
  Plan& plan_;
  Phase phase_ = Phase::convert;
  std::unordered_map<std::string, int> times_applied_;
  std::set<std::string> listed_as_disabled_;
  size_t steps_left_ = 0;
};

}  // namespace planish
