#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/json.h"
#include "base/progress.h"

namespace planish {

/// A command line, read.
struct Invocation {
  std::function<Json(Progress&)> run;
  std::function<std::string(const Json&)> render;
  bool json = false;
};

/// Empty if the line asked for help or the version, which are then printed. Throws a UsageError.
std::optional<Invocation> parse_arguments(std::span<char*> arguments);

}  // namespace planish
