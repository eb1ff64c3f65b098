#include "deploy/build_record.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"

namespace planish {
namespace {

constexpr const char* record_key = "planish.build";
constexpr const char* shapes_key = "planish.shapes";

constexpr const char* large_key = "planish.large_tensors";

template <typename T = std::string>
T recorded(const Metadata& metadata, const char* key, const char* pointer) {
  const auto entry = metadata.find(key);
  try {
    return entry == metadata.end() ? T{} : Json::parse(entry->second).value(Json::json_pointer(pointer), T{});
  } catch (const Json::exception& error) {
    fail("the model's metadata '{}' is damaged: {}", key, error.what());
  }
}

}  // namespace

void record_plan(Model& model, const Plan& plan) {
  const Json record{{"version", 1},
                    {"planish", version()},
                    {"source", plan.model_fingerprint},
                    {"target", plan.target},
                    {"settings", plan.settings}};
  model.metadata[record_key] = to_text(record);
}

void record_build(Model& model, const Job& job) {
  record_plan(model, job.plan());
  record_shapes(model, job);
}

Processor recorded_processor(const Metadata& metadata) {
  const std::string name = recorded(metadata, record_key, "/settings/processor");
  return name.empty() ? Processor::any : parse_processor(name);
}

void record_shapes(Model& model, const Job& job) {
  if (!job.settings().shape.empty())
    model.metadata[shapes_key] = to_text({{"version", 1}, {"shape", job.settings().shape}});
}

std::string recorded_shapes(const Metadata& metadata) { return recorded(metadata, shapes_key, "/shape"); }

void record_large_tensors(Model& model, const std::set<std::string>& names) {
  model.metadata[large_key] = to_text({{"version", 1}, {"names", names}});
}

std::optional<std::set<std::string>> recorded_large_tensors(const Metadata& metadata) {
  if (!metadata.contains(large_key)) return std::nullopt;
  return recorded<std::set<std::string>>(metadata, large_key, "/names");
}

void require_right_results(const Machine& machine, Processor processor, const std::string& label) {
  if (machine.family == Processor::x86_avx2 &&
      (processor == Processor::x86_vnni || processor == Processor::arm)) {
    fail(
        "{} is built for {} processors, and its sums would saturate on this one, which has no VNNI; "
        "measure it on such a processor, or build it without --processor",
        label, to_string(processor));
  }
}

}  // namespace planish
