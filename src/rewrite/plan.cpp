#include "rewrite/plan.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace planish {
namespace {

constexpr int format_version = 1;
constexpr std::string_view format_name = "planish-plan";

constexpr auto phase_names = std::to_array<std::string_view>({"convert", "fuse", "lower", "quantize"});
constexpr auto precision_names = std::to_array<std::string_view>({"float", "int8"});
constexpr auto why_names = std::to_array<std::string_view>(
    {"value-escapes", "changes-shape", "opset-too-old", "not-constant", "unknown-shape", "unsupported-type",
     "unsupported-attribute", "too-large", "cannot-evaluate", "training-mode", "trained-parameter",
     "declined"});

// One object of a plan file. Its errors say where in the file they are.
class Entry {
 public:
  Entry(const Json& json, std::string place, std::initializer_list<std::string_view> keys)
      : json_(json), place_(std::move(place)) {
    if (!json.is_object()) fail("{} is not an object", place_);
    if (json.contains("id")) place_ = fmt::format("{} {}", place_, json["id"].dump());
    for (const auto& [key, value] : json.items()) {
      if (std::ranges::find(keys, key) == keys.end()) {
        fail("{} has the unknown key \"{}\"; its keys are: {}", place_, key, fmt::join(keys, ", "));
      }
    }
  }

  std::string text(const char* key) const { return field(key, Json::value_t::string, "text"); }
  bool flag(const char* key) const { return field(key, Json::value_t::boolean, "true or false"); }
  const Json& list(const char* key) const { return field(key, Json::value_t::array, "a list"); }
  const Json& object(const char* key) const { return field(key, Json::value_t::object, "an object"); }

  template <typename Enum>
  Enum choice(const char* key, std::span<const std::string_view> names) const {
    std::string name = text(key);
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      fail(R"("{}" of {} is "{}", not one of: {})", key, place_, text(key), fmt::join(names, ", "));
    return static_cast<Enum>(found - names.begin());
  }

 private:
  const Json& field(const char* key, Json::value_t type, std::string_view expected) const {
    const auto found = json_.find(key);
    if (found == json_.end()) fail("{} has no \"{}\"", place_, key);
    if (found->type() != type) fail("\"{}\" of {} must be {}, not {}", key, place_, expected, found->dump());
    return *found;
  }

  const Json& json_;
  std::string place_;
};

// Notes, refusals and reasons are for people; planning gives them again.
Plan read_plan(const Json& json) {
  if (!json.is_object() || json.value("format", Json()) != format_name) fail("it is not a plan");
  if (json.value("version", Json()) != format_version) {
    fail("its format version is {}, and this Planish reads {}", json.value("version", Json()).dump(),
         format_version);
  }
  const Entry top(
      json, "the plan",
      {"format", "version", "model", "target", "settings", "notes", "layers", "steps", "refusals"});
  Plan plan{top.text("model"), top.text("target")};
  for (const auto& [key, value] : top.object("settings").items()) {
    plan.settings[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  std::set<std::string> step_ids;
  for (const Json& item : top.list("steps")) {
    const Entry step(item, "step", {"id", "apply", "phase", "pattern", "group", "nodes"});
    plan.steps.push_back({.id = step.text("id"),
                          .phase = step.choice<Phase>("phase", phase_names),
                          .apply = step.flag("apply")});
    if (!step_ids.insert(step.text("id")).second) fail("step \"{}\" is listed twice", step.text("id"));
  }
  std::set<std::string> layer_ids;
  for (const Json& item : top.list("layers")) {
    const Entry layer(item, "layer", {"id", "precision", "op", "group", "reason"});
    plan.layers.push_back(
        {.id = layer.text("id"), .precision = layer.choice<Precision>("precision", precision_names)});
    if (item.contains("reason")) plan.layers.back().reason = layer.text("reason");
    if (!layer_ids.insert(layer.text("id")).second) fail("layer \"{}\" is listed twice", layer.text("id"));
  }
  return plan;
}

}  // namespace

std::string_view to_string(Phase phase) { return phase_names.at(static_cast<size_t>(phase)); }
std::string_view to_string(Why why) { return why_names.at(static_cast<size_t>(why)); }
std::string_view to_string(Precision precision) { return precision_names.at(static_cast<size_t>(precision)); }

std::set<std::string> Plan::disabled_steps() const {
  std::set<std::string> ids;
  for (const Step& step : steps) {
    if (!step.apply) ids.insert(step.id);
  }
  return ids;
}

Json to_json(const Plan& plan) {
  Json layers = Json::array();
  for (const Decision& layer : plan.layers) {
    layers.push_back({{"id", layer.id},
                      {"precision", to_string(layer.precision)},
                      {"op", layer.op},
                      {"group", layer.group},
                      {"reason", layer.reason}});
  }
  Json steps = Json::array();
  for (const Step& step : plan.steps) {
    steps.push_back({{"id", step.id},
                     {"apply", step.apply},
                     {"phase", to_string(step.phase)},
                     {"pattern", step.pattern}});
    if (!step.group.empty()) steps.back()["group"] = step.group;
    steps.back()["nodes"] = step.nodes;
  }
  Json refusals = Json::array();
  for (const Refusal& refusal : plan.refusals) {
    refusals.push_back({{"phase", to_string(refusal.phase)},
                        {"pattern", refusal.pattern},
                        {"node", refusal.node},
                        {"why", to_string(refusal.why)},
                        {"message", refusal.message}});
  }
  return {{"format", format_name},
          {"version", format_version},
          {"model", plan.model_fingerprint},
          {"target", plan.target},
          {"settings", plan.settings},
          {"notes", plan.notes},
          {"layers", layers},
          {"steps", steps},
          {"refusals", refusals}};
}

Plan load_plan(const Path& path) {
  const std::string text = read_file(path);
  try {
    return read_plan(Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true));
  } catch (const Json::parse_error& error) {
    const std::string_view message = error.what();
    fail("the plan '{}' is not JSON in UTF-8: {}", path.string(), message.substr(message.find("] ") + 2));
  } catch (const Error& error) {
    fail("cannot use the plan '{}': {}", path.string(), error.what());
  }
}

void require_no_stale_steps(const Plan& edited, const Plan& replanned, Phase last_phase) {
  std::set<std::string_view> ids;
  for (const Step& step : replanned.steps) ids.insert(step.id);
  std::optional<Phase> first_edit;
  for (const Step& step : edited.steps) {
    if (!step.apply) first_edit = std::min(first_edit.value_or(step.phase), step.phase);
  }
  for (const Step& step : edited.steps) {
    const bool explained = step.apply && first_edit && *first_edit <= step.phase;
    if (step.phase <= last_phase && !ids.contains(step.id) && !explained) {
      fail("the plan's step \"{}\" matches nothing{}; remove it, or run `planish plan` again", step.id,
           first_edit ? " once its edits are applied" : "");
    }
  }
}

}  // namespace planish
