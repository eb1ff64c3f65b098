#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/feed_list.h"
#include "deploy/cloud.h"
#include "deploy/profiling.h"
#include "deploy/quantization.h"
#include "deploy/rig.h"
#include "graph/io.h"

namespace planish {
namespace {

struct Trial {
  std::string name;
  std::string ports;
  std::map<std::string, Shape> weights;
  std::string nodes;
};

std::vector<Trial> trials() {
  return {{"convolutions",
           "(float[1,3,16,16] x) => (float[1,8] y)",
           {{"stem", {32, 3, 3, 3}},
            {"depthwise", {32, 1, 3, 3}},
            {"pointwise", {32, 32, 1, 1}},
            {"head", {8, 32}}},
           R"(a = Conv<pads = [1,1,1,1]>(x, stem)  b = Relu(a)
              c = Conv<pads = [1,1,1,1], group = 32>(b, depthwise)  d = Relu(c)
              e = Conv(d, pointwise)  f = Add(e, b)
              g = GlobalAveragePool(f)  h = Flatten(g)  y = Gemm<transB = 1>(h, head))"},
          {"matrix products",
           "(float[1,16,64] x) => (float[1,16,32] y)",
           {{"gain", {64}}, {"up", {64, 128}}, {"down", {128, 32}}},
           "a = LayerNormalization(x, gain)  b = MatMul(a, up)  c = Relu(b)  y = MatMul(c, down)"}};
}

Model model_of(const Trial& trial) {
  std::vector<std::string> weights;
  for (const auto& [name, shape] : trial.weights) {
    const Tensor values =
        random_feed({{name, {DType::float32, to_dims(shape)}}}, {}, 1, 1, weights.size())[0];
    weights.push_back(
        fmt::format("float{} {} = {{{:.3f}}}", shape, name, fmt::join(values.values<float>(), ",")));
  }
  return parse_model(fmt::format(R"(<ir_version: 8, opset_import: ["" : 17]> trial {} <{}> {{ {} }})",
                                 trial.ports, fmt::join(weights, ", "), trial.nodes));
}

Json run_trial(const Trial& trial, const std::string& target, const std::shared_ptr<Device>& device,
               Progress& progress) {
  // Enough for half precision, in 255ths of the output's range.
  constexpr double most_float_steps = 2;
  // An engine can only be compared as a whole, and rounding adds up over its layers.
  constexpr double most_engine_steps = 8;
  const TemporaryFolder folder;
  const Path file = save_model(model_of(trial), folder.path() / (trial.name + ".onnx")).front();
  Job job({.model = file, .target = target, .device = device->settings().name}, progress, device);
  const Feed feed = random_feed(job.original().signature().inputs, {}, 1, 1);
  const FeedList samples({feed});
  const auto rig = open_rig(job, {.data = {&samples}, .threads = 1}, progress);
  const auto steps_off = [&](const Variant& build) {
    return steps_between(exact_onnxruntime().load(to_image(build.model))->run(feed)[0],
                         rig->load(build)->run(feed).at(0));
  };
  const double float_steps = steps_off({job.original()});

  Quantizer quantizer(job, samples, {}, false, progress);
  const Variant build = quantizer.build(quantizer.make({}, parse_recovery("none")));
  const auto layers = rig->profile(build);
  if (const std::string fallback = fallback_warning(job.runtime(), layers); !fallback.empty())
    progress.note(fallback);
  const auto checks = rig->check(job.placement(), build, layers, feed);
  const bool is_whole = job.target().compiler || job.target().converter;
  size_t in_integers = 0;
  double int8_steps = is_whole ? steps_off(build) : 0;
  bool agrees = float_steps <= most_float_steps && int8_steps <= most_engine_steps;
  for (const auto& [id, check] : checks) {
    in_integers += check.ran_in_integers ? 1 : 0;
    int8_steps = std::max(int8_steps, check.steps_from_simulation.value_or(0));
    agrees &= is_whole || (check.steps_from_simulation && !check.is_wrong());
  }
  return {{"name", trial.name},       {"agrees", agrees},        {"float_steps", float_steps},
          {"int8_steps", int8_steps}, {"layers", checks.size()}, {"ran_in_integers", in_integers}};
}

}  // namespace

Json add_device(const DeviceSettings& settings) {
  save_device(settings);
  return describe(find_device(settings.name));
}

Json list_devices() {
  Json devices = Json::array({describe(find_device("local"))});
  for (const std::string& name : saved_devices()) {
    try {
      devices.push_back(describe(find_device(name)));
    } catch (const Error& error) {
      devices.push_back({{"name", name}, {"error", error.what()}});
    }
  }
  return {{"devices", devices}};
}

Json remove_device(const std::string& name) {
  forget_device(name);
  return {{"removed", name}};
}

Json test_device(const std::string& name, const std::string& asked, Progress& progress) {
  const DeviceSettings settings = find_device(name);
  if (settings.is_in_cloud()) return ask_cloud(settings, {{"do", "test"}}, progress);
  const std::string target = !asked.empty()               ? asked
                             : settings.scheme() == "adb" ? "litert"
                                                          : std::string(default_target);
  const std::string runtime = make_target(target, Processor::any).runtime;
  const std::shared_ptr<Device> device = open_device(name, progress);
  Json result{{"device", describe(*device, device->runtime(runtime), 0)}, {"supported", true}};
  for (const Trial& trial : trials()) {
    result["models"].push_back(run_trial(trial, target, device, progress));
    if (result["models"].back()["agrees"] == false) result["supported"] = false;
  }
  return result;
}

}  // namespace planish
