#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/shell.h"
#include "deploy/build_record.h"
#include "deploy/cloud.h"
#include "deploy/commands.h"
#include "deploy/engine_file.h"
#include "deploy/layer_names.h"
#include "deploy/loading.h"
#include "deploy/profiling.h"
#include "graph/io.h"

namespace planish {
namespace {

void require_sensible(const ProfileOptions& options) {
  constexpr int64_t most_runs = 10'000'000;
  if (options.method != "layerwise" && options.method != "model" && options.method != "wall") {
    fail<UsageError>("method '{}' is not one of: layerwise, model, wall", options.method);
  }
  for (const auto& [name, count, least] : {std::tuple{"runs", options.runs.value_or(1), 1},
                                           {"burn-ins", options.burn_ins, 0},
                                           {"cold starts", options.cold_starts, 0}}) {
    if (count < least || count > most_runs)
      fail<UsageError>("{} must be {} to {}, not {}", name, least, most_runs, count);
  }
  if (!options.trace.empty() && options.method != "layerwise")
    fail<UsageError>("a trace needs the layerwise method");
}

Feed timing_feed(const Model& model, const std::string& given_shapes) {
  const Signature signature = model.signature();
  const ShapeRanges built_for = parse_shapes(recorded_shapes(signature.metadata), signature.inputs);
  ShapeRanges ranges = parse_shapes(given_shapes, signature.inputs);
  if (ranges.size() > 1) {
    // It refuses shapes that disagree about a shared dimension.
    Model copy = model;
    fix_dimensions(copy, ranges);
  }
  ranges.merge(ShapeRanges(built_for));
  const InputShapes shapes = test_shapes(ranges);
  Feed feed = random_feed(signature.inputs, shapes, 1, 0);
  for (size_t index = 0; index < feed.size(); ++index) {
    const Port& input = signature.inputs[index];
    if (feed[index].size() == 0 && !fixed_shape(input.type.dims.value_or(Dims{}))) {
      fail("input '{}' has shape {}, and the time depends on it: pass --shape {}=DIMS", input.name,
           to_string(*input.type.dims), input.name);
    }
  }
  if (const std::string outside = outside_ranges(built_for, signature.inputs, feed); !outside.empty())
    fail<UsageError>("{}, and the artifact was built for {}", outside, recorded_shapes(signature.metadata));
  return feed;
}

// The session of the last cold start is the one that is timed.
Latency measure(Device& device, const ModelFile& file, const Feed& feed, const ProfileOptions& options,
                Json& result) {
  std::unique_ptr<Session> session;
  double load_ms = 0;
  double first_run_ms = 0;
  for (int64_t start = 0; start < std::max<int64_t>(options.cold_starts, 1); ++start) {
    session.reset();
    session = load_for_results(device, {file}, {.threads = options.run.threads});
    if (options.cold_starts == 0) break;
    load_ms += session->loading.ms;
    first_run_ms +=
        device.time(std::array{session.get()}, feed, {.seconds = 0, .min_runs = 1, .warmup_runs = 0})[0]
            .mean_ms;
  }
  if (const auto starts = static_cast<double>(options.cold_starts); starts > 0)
    result.update({{"load_ms", load_ms / starts}, {"first_run_ms", first_run_ms / starts}});
  TimingOptions timing{.seconds = options.runs ? 0 : options.seconds,
                       .warmup_runs = static_cast<size_t>(options.burn_ins)};
  if (options.runs) timing.min_runs = *options.runs;
  return device.time(std::array{session.get()}, feed, timing)[0];
}

// One typical run, with each kernel at its mean time.
Json chrome_trace(const Json& layers) {
  Json events = Json::array();
  double start_us = 0;
  for (const Json& layer : layers) {
    const double duration_us = layer["mean_ms"].is_null() ? 0 : layer["mean_ms"].get<double>() * 1000;
    events.push_back({{"name", layer["source"].is_null() ? layer["name"] : layer["source"]},
                      {"cat", layer["op"]},
                      {"ph", "X"},
                      {"ts", start_us},
                      {"dur", duration_us},
                      {"pid", 1},
                      {"tid", layer["on_cpu"] == true ? 1 : 2},
                      {"args", layer}});
    start_us += duration_us;
  }
  return {{"traceEvents", events}, {"displayTimeUnit", "ms"}};
}

void require_free_outputs(const ProfileOptions& options, const std::vector<Path>& inputs) {
  for (const Path& output : {options.output, options.trace}) {
    if (output.empty()) continue;
    refuse_to_overwrite(output, inputs);
    require_writable(output);
  }
  if (!options.trace.empty() &&
      std::filesystem::weakly_canonical(std::filesystem::absolute(options.trace)) ==
          std::filesystem::weakly_canonical(std::filesystem::current_path() / options.output))
    fail<UsageError>("the result and the trace cannot both be written to '{}'", options.trace.string());
}

Json start_result(const ProfileOptions& options, const Device& device, const Runtime& runtime) {
  return {{"format", "planish-profile"},
          {"version", 1},
          {"artifact", options.run.artifact.string()},
          {"device", describe(device, runtime, options.run.threads)},
          {"method", options.method}};
}

// Of a file that its runtime times by itself.
Json profile_native(const ProfileOptions& options, const std::function<Device&()>& connect,
                    Progress& progress) {
  const Path& path = options.run.artifact;
  const auto record = is_engine(path) ? load_record(path) : std::nullopt;
  const std::vector<Port> inputs = is_tflite(path) ? tflite_signature(path).inputs
                                   : record        ? record->signature.inputs
                                                   : std::vector<Port>{};
  require_free_outputs(options, {path, record_path(path)});
  MeasureOptions wanted{.shapes = test_shapes(parse_shapes(options.shape, inputs)),
                        .clock = options.method == "layerwise" ? Clock::compute
                                 : options.method == "model"   ? Clock::model
                                                               : Clock::wall,
                        .seconds = options.runs ? 0 : options.seconds,
                        .runs = static_cast<size_t>(options.runs.value_or(15)),
                        .warmup_runs = static_cast<size_t>(options.burn_ins),
                        .layers = options.method == "layerwise",
                        .threads = options.run.threads};
  if (record) wanted.shapes.merge(InputShapes(record->shapes));
  Device& device = connect();
  const Runtime& runtime = device.runtime(runtime_for(path));
  progress.begin("Timing");
  Measurement found = runtime.measure({path}, wanted, progress);
  Json result = start_result(options, device, runtime);
  if (is_engine(path) && wanted.layers) {
    result["reformats"] = reformats_json(found.layers);
    if (std::ranges::all_of(found.layers, &Layer::is_opaque))
      found.warnings.emplace_back(
          "the engine tells no precisions; build it with --profilingVerbosity=detailed");
  }
  if (is_tflite(path) && !runtime.provider().empty() && found.delegation.share == "none")
    fail("device '{}': {} took no node of the model, so all of it ran on the CPU", device.settings().name,
         runtime.provider());
  result["shapes"] = found.shapes;
  if (!found.command.empty()) result["timed_with"] = shell_line(found.command);
  result.update(to_json(found));
  return result;
}

Json profile_in_cloud(const ProfileOptions& options, const DeviceSettings& device, Progress& progress) {
  require_free_outputs(options, {InputFile(options.run.artifact).path()});
  return ask_cloud(device,
                   {{"do", "profile"},
                    {"artifact", options.run.artifact.string()},
                    {"threads", options.run.threads},
                    {"runs", options.runs ? Json(*options.runs) : Json()},
                    {"burn_ins", options.burn_ins},
                    {"method", options.method},
                    {"shape", options.shape}},
                   progress);
}

Json written(const ProfileOptions& options, Json result) {
  if (!options.trace.empty()) write_file(options.trace, to_text(chrome_trace(result["layers"])));
  if (!options.output.empty()) write_file(options.output, to_text(result));
  return result;
}

Json profile_onnx(const ProfileOptions& options, const std::function<Device&()>& connect) {
  const Model model = load_model(options.run.artifact);
  const Feed feed = timing_feed(model, options.shape);
  require_free_outputs(options, model.files);
  Device& device = connect();
  const Runtime& runtime = device.runtime(runtime_for(options.run.artifact));

  Json result = start_result(options, device, runtime);
  const std::vector<Port> inputs = model.signature().inputs;
  for (size_t index = 0; index < feed.size(); ++index)
    result["shapes"][inputs[index].name] = feed[index].shape();
  const Latency latency = measure(device, file_of(model), feed, options, result);
  result.update(to_json(latency));
  result["peak_memory_bytes"] = latency.conditions.peak_memory_bytes;

  std::vector<std::string> warnings = doubts(latency);
  if (options.method == "model")
    warnings.emplace_back(
        "ONNX Runtime has no clock of its own for a whole model, so the wall clock stands in");
  // Only a profile shows where the kernels ran.
  std::vector<Layer> layers;
  if (options.method == "layerwise" || !runtime.provider().empty())
    layers = profile_layers(device, runtime, file_of(model), feed, options.run.threads, options.seconds);
  if (const std::string fallback = fallback_warning(runtime, layers); !fallback.empty())
    warnings.push_back(fallback);
  if (options.method == "layerwise" && !runtime.provider().empty())
    warnings.emplace_back(
        "an accelerator works in the background, so a layer's time may be that of handing each kernel over");
  result["layers"] = to_json(layers);
  const std::vector<const Node*> sources = LayerNames(model).sources(layers);
  for (size_t index = 0; index < layers.size(); ++index)
    result["layers"][index]["source"] =
        sources[index] && !sources[index]->name.empty() ? Json(sources[index]->name) : Json();
  result["warnings"] = warnings;
  return result;
}

}  // namespace

Json profile(const ProfileOptions& options, Progress& progress) {
  const DeviceSettings settings = find_device(options.run.device);
  require_sensible(options);
  if (settings.is_in_cloud()) return written(options, profile_in_cloud(options, settings, progress));
  std::unique_ptr<Device> device;
  return profile_on([&]() -> Device& { return *(device = open_agent(settings, progress)); }, options,
                    progress);
}

Json profile_on(const std::function<Device&()>& connect, const ProfileOptions& options, Progress& progress) {
  require_sensible(options);
  progress.begin("Loading");
  return written(options, is_native(options.run.artifact) ? profile_native(options, connect, progress)
                                                          : profile_onnx(options, connect));
}

}  // namespace planish
