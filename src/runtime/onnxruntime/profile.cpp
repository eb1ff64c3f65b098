// The trace looks like JSON, but names are written without escaping, so it is cut at the profiler's own
// fixed pieces of text instead of being parsed.
#include "runtime/onnxruntime/profile.h"

#include <array>
#include <charconv>
#include <map>
#include <numeric>

#include "runtime/onnxruntime/library.h"
#include "runtime/text.h"
#include "runtime/timing.h"

namespace planish::ort {
namespace {

constexpr std::string_view event_start = "\n{\"cat\" : \"";
constexpr std::string_view name_end = R"(","args" : {)";
constexpr std::string_view kernel_suffix = "_kernel_time";

std::string_view after(std::string_view text, std::string_view mark) {
  const size_t found = text.find(mark);
  return found == std::string_view::npos ? std::string_view{} : text.substr(found + mark.size());
}

int64_t number_after(std::string_view text, std::string_view mark) {
  text = after(text, mark);
  int64_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

bool is_integer_kernel(std::string_view op, std::string_view first_input_type) {
  // The first input of these may be a scale, a condition, a packed weight, or floats that they quantize.
  constexpr auto integer = std::to_array<std::string_view>(
      {"QGemm", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"});
  constexpr auto converting =
      std::to_array<std::string_view>({"DequantizeLinear", "Cast", "GatherBlockQuantized", "Shape", "Size"});
  if (op.starts_with("QLinear") || std::ranges::count(integer, op) > 0) return true;
  return (first_input_type == "int8" || first_input_type == "uint8") &&
         std::ranges::count(converting, op) == 0;
}

struct Kernel {
  std::string_view name;
  std::string_view op;
  int64_t node = 0;
  bool integer = false;
  bool on_cpu = true;
  int64_t start_us = 0;
  int64_t own_us = 0;
};

// Events are written as they end, so the kernels of a subgraph come just before their If or Loop.
void add_kernel(std::vector<Kernel>& run, std::string_view event, std::string_view name) {
  const std::string_view args = after(event, name_end);
  Kernel kernel{
      .name = name.substr(0, name.size() - kernel_suffix.size()),
      .op = between(args, R"("op_name" : ")", "\""),
      .node = number_after(args, R"("node_index" : ")"),
      .start_us = number_after(event, R"("ts" :)"),
      .own_us = number_after(event, R"("dur" :)"),
  };
  kernel.on_cpu = between(args, R"("provider" : ")", "\"") == "CPUExecutionProvider";
  kernel.integer = is_integer_kernel(kernel.op, between(args, R"("input_type_shape" : [{")", "\""));
  for (auto inner = run.rbegin(); inner != run.rend() && inner->start_us >= kernel.start_us; ++inner) {
    kernel.own_us = std::max<int64_t>(kernel.own_us - inner->own_us, 0);
  }
  run.push_back(kernel);
}

}  // namespace

std::vector<Layer> read_profile(std::string_view trace, size_t warmup_runs) {
  if (!trace.ends_with("\n]\n")) fail<Failure>("its trace is cut short; the temporary folder may be full");
  std::vector<Layer> layers;
  // For each layer and run.
  std::vector<std::vector<int64_t>> times_us;
  std::map<std::pair<std::string_view, int64_t>, size_t> positions;
  // By thread. A run that the profiler's limit of a million events cut off stays here, uncounted.
  std::map<int64_t, std::vector<Kernel>> unfinished;
  size_t runs = 0;
  while (!(trace = after(trace, event_start)).empty()) {
    const std::string_view event = trace.substr(0, trace.find(event_start));
    const std::string_view name = between(event, R"("name" :")", name_end);
    std::vector<Kernel>& run = unfinished[number_after(event, R"("tid" :)")];
    if (event.starts_with("Node") && name.ends_with(kernel_suffix)) add_kernel(run, event, name);
    if (!event.starts_with("Session") || name != "model_run") continue;
    if (++runs > warmup_runs) {
      for (const Kernel& kernel : run) {
        const auto [position, is_new] = positions.try_emplace({kernel.name, kernel.node}, layers.size());
        if (is_new)
          layers.push_back(
              {std::string(kernel.name), std::string(kernel.op), kernel.integer, 0, kernel.on_cpu});
        times_us.resize(layers.size());
        times_us[position->second].resize(runs - warmup_runs);
        times_us[position->second].back() += kernel.own_us;
      }
    }
    run.clear();
  }
  if (runs <= warmup_runs) fail<Failure>("it recorded {} runs, and {} are warm-up", runs, warmup_runs);
  for (size_t index = 0; index < layers.size(); ++index) {
    times_us[index].resize(runs - warmup_runs);
    layers[index].mean_ms = trimmed_mean(std::move(times_us[index])) / 1000;
  }
  return layers;
}

}  // namespace planish::ort
