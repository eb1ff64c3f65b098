#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"

namespace planish {

/// In the order they run. `lower` readies the groups for a target, for example by folding BatchNorm.
enum class Phase { convert, fuse, lower, quantize };

/// Why a pattern that fits was not applied. The names are written in plans.
enum class Why {
  value_escapes,
  changes_shape,
  opset_too_old,
  not_constant,
  unknown_shape,
  unsupported_type,
  unsupported_attribute,
  too_large,
  cannot_evaluate,
  training_mode,
  trained_parameter,
  declined,
};

enum class Precision { floating, int8 };

std::string_view to_string(Phase phase);
std::string_view to_string(Why why);
std::string_view to_string(Precision precision);

struct Step {
  /// "pattern@node": the same from run to run, and when unrelated steps are turned off.
  std::string id;
  Phase phase;
  std::string pattern;
  std::vector<std::string> nodes;
  /// The group that a fusion makes.
  std::string group;
  bool apply = true;
};

struct Refusal {
  Phase phase;
  std::string pattern;
  std::string node;
  Why why;
  std::string message;
};

/// The arithmetic of one kernel: a convolution with its activation, say.
struct Decision {
  /// The name of the kernel's main node.
  std::string id;
  std::string op;
  std::string group;
  Precision precision;
  std::string reason;
};

/// Options that shape the result, as they are written on the command line: "method" to "percentile".
using Settings = std::map<std::string, std::string>;

/// All that Planish does to one model for one target, as data that a person can edit.
struct Plan {
  std::string model_fingerprint;
  std::string target;
  Settings settings;
  std::vector<std::string> notes;
  std::vector<Step> steps;
  std::vector<Refusal> refusals;
  std::vector<Decision> layers;

  std::set<std::string> disabled_steps() const;
};

Json to_json(const Plan& plan);

/// Reads a plan as editors save it: a byte-order mark, CRLF and comments do no harm.
Plan load_plan(const Path& path);

/// Throws if `edited` names a step that planning with its edits does not give, unless a step that was turned
/// off in the same or an earlier phase explains the loss. A step that is turned off must always exist.
void require_no_stale_steps(const Plan& edited, const Plan& replanned, Phase last_phase);

}  // namespace planish
