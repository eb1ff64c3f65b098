#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/shell.h"
#include "deploy/build_record.h"
#include "deploy/cloud.h"
#include "deploy/commands.h"
#include "deploy/conversion.h"
#include "deploy/engine_builder.h"
#include "deploy/loading.h"
#include "deploy/profiling.h"
#include "deploy/samples.h"
#include "deploy/summaries.h"
#include "graph/io.h"

namespace planish {
namespace {

// Its runtime may be of another version than this machine's, or use an accelerator.
void check_on_device(Job& job, std::vector<Finding>& findings) {
  if (std::ranges::count(findings, Finding::Severity::error, &Finding::severity) > 0) return;
  const Runtime& runtime = job.runtime();
  try {
    std::optional<Conversion> conversion;
    const auto converting = job.target().converter
                                ? conversion.emplace(job, std::vector<const Dataset*>{}).through(runtime)
                                : nullptr;
    if (!(converting ? *converting : runtime).load(to_image(job.model()))->loading.falls_back) return;
    findings.push_back({.severity = Finding::Severity::warning,
                        .problem = runtime.provider() + " leaves nodes to the CPU",
                        .remedy = "`planish profile` lists them"});
  } catch (const Error& error) {
    findings.push_back({.severity = Finding::Severity::error,
                        .problem = error.what(),
                        .remedy = "`planish device test` shows whether the device works at all"});
  }
}

Json comparison_json(const Comparison& comparison) {
  return comparison.skipped.empty() ? Json{{"compared", true}, {"relative_error", comparison.error}}
                                    : Json{{"compared", false}};
}

Json write_onnx(Job& job, bool tries_loading, const Path& output, Progress& progress) {
  const Runtime& runtime = job.runtime();
  job.require_support(job.model());
  const Comparison comparison = job.verify();
  Model artifact = job.model();
  record_shapes(artifact, job);
  if (tries_loading) warn_of_fallback(runtime, *runtime.load(to_image(artifact)), progress);
  progress.begin("Writing");
  return {{"size_bytes", total_size(save_model(artifact, output))}, {"check", comparison_json(comparison)}};
}

Json write_engine(Job& job, const DataOptions& samples, const Path& output, Progress& progress) {
  refuse_to_overwrite(record_path(output), job.inputs());
  const auto data = samples.source.empty() ? nullptr : open_calibration_data(job, samples);
  EngineBuilder builder(job, data.get(), progress);
  builder.choose_shapes(data && job.shapes().empty() ? std::vector<const Dataset*>{data.get()}
                                                     : std::vector<const Dataset*>{});
  const Comparison comparison = job.verify();
  const Deliverable source = builder.finish({job.model()});
  const Compiled compiled = builder.compile(source);
  progress.begin("Writing");
  builder.save(output, compiled.bytes, source);
  return {{"size_bytes", compiled.bytes.size()},
          {"check", comparison_json(comparison)},
          {"device", describe(job.device(), job.runtime(), 0)},
          {"built_with", shell_line(compiled.command)},
          {"build_seconds", compiled.seconds}};
}

Json check_converted(Job& job, const Model& source, const Tensor& bytes, Progress& progress) {
  constexpr double most_usual_error = 0.25;
  std::unique_ptr<Runtime> runtime;
  try {
    runtime = open_runtime(job.target().runtime, {});
  } catch (const Error& error) {
    progress.note(fmt::format("the file was not run: {}", error.what()));
    return {{"compared", false}};
  }
  progress.begin("Checking against the original");
  const auto session = runtime->load(image_of_file(bytes, source.label()));
  const Comparison comparison = require_same_results(onnxruntime(), source, *session);
  if (!comparison.skipped.empty())
    job.note("the file was not compared with the original, since " + comparison.skipped);
  if (comparison.error > most_usual_error)
    job.note(fmt::format(
        "on noise, the file is {:.0f}% of its outputs' range from the original; check it with `planish eval`",
        100 * comparison.error));
  return comparison_json(comparison);
}

Json write_converted(Job& job, const Path& output, Progress& progress) {
  const Conversion conversion(job, {});
  const Tensor bytes = conversion.convert(job.model());
  Json result{{"size_bytes", bytes.bytes().size()}};
  result.update(describe_ports(bytes));
  std::vector<std::string> in_float;
  for (const char* side : {"inputs", "outputs"}) {
    for (const Json& port : result[side]) {
      if (port["type"] == "float32") in_float.push_back(port["name"]);
    }
  }
  if (const DType wanted = job.settings().ports.type; wanted != DType::float32 && !in_float.empty()) {
    const std::string problem = fmt::format(
        "'{}' cannot be {}, since no integer layer reads or makes that; `planish quantize --dynamic none` "
        "gives more such layers",
        fmt::join(in_float, "', '"), to_string(wanted));
    if (in_float.size() == result["inputs"].size() + result["outputs"].size()) throw Error(problem);
    job.note(problem);
  }
  result["check"] = check_converted(job, conversion.with_fixed_sizes(job.original()), bytes, progress);
  progress.begin("Writing");
  write_file(output, bytes.bytes());
  return result;
}

Json compile_in_cloud(const JobOptions& options, const DeviceSettings& device, const Path& output,
                      Progress& progress) {
  refuse_to_overwrite(output, load_model(options.model).files);
  require_writable(output);
  Json request{{"do", "compile"},
               {"artifact", options.model.string()},
               {"target", options.target.empty() ? default_target : options.target},
               {"output", output.string()},
               {"shape", ""}};
  for (const auto& [key, value] : options.settings) {
    if ((key != "shape" && key != "io_type" && key != "io_layout") || value == "uint8")
      fail<UsageError>("a cloud cannot compile with {} '{}'", key, value);
    request[key] = value;
  }
  return ask_cloud(device, request, progress);
}

}  // namespace

Json check(const JobOptions& options, Progress& progress) {
  Job job(options, progress);
  progress.begin("Checking");
  Json findings = Json::array();
  bool supported = true;
  std::vector<Finding> found = job.target().check(job.model());
  if (!options.device.empty() && !job.target().compiler) check_on_device(job, found);
  for (const Finding& finding : found) {
    findings.push_back(to_json(finding));
    supported &= finding.severity != Finding::Severity::error;
  }
  return {{"model", options.model.string()},
          {"supported", supported},
          {"description", to_json(job.target().description)},
          {"runtime_version", job.has_runtime() ? job.runtime().version() : job.target().description.version},
          {"findings", findings}};
}

Json write_plan(const JobOptions& options, const Path& output, Progress& progress) {
  Job job(options, progress);
  refuse_to_overwrite(output, job.inputs());
  job.advance_to(Phase::quantize);
  write_file(output, to_text(to_json(job.plan())));
  return {{"output", output.string()},
          {"steps", count_steps(job.plan())},
          {"refusals", job.plan().refusals.size()},
          {"settings", job.plan().settings},
          {"layers", count_layers(job.placement())},
          {"notes", job.plan().notes}};
}

Json transform(const JobOptions& options, const Path& output, Progress& progress) {
  Job job(options, progress);
  refuse_to_overwrite(output, job.inputs());
  job.advance_to(Phase::fuse);
  const Comparison comparison = job.verify();
  progress.begin("Writing");
  const auto files = save_model(job.model(), output, {.outline_groups = true});

  std::set<const Group*> groups;
  std::map<std::string, int> kinds;
  for (const Node* node : all_nodes(job.model().graph())) {
    if (node->group && groups.insert(node->group.get()).second) ++kinds[node->group->kind];
  }
  return {{"output", output.string()},
          {"size_bytes", total_size(files)},
          {"nodes",
           {{"before", all_nodes(job.original().graph()).size()},
            {"after", all_nodes(job.model().graph()).size()}}},
          {"steps", count_steps(job.plan())},
          {"groups", kinds},
          {"check", comparison_json(comparison)},
          {"notes", job.plan().notes}};
}

Json compile(const QuantizeOptions& options, const Path& output, Progress& progress) {
  if (const DeviceSettings device = find_device(options.job.device); device.is_in_cloud())
    return compile_in_cloud(options.job, device, output, progress);
  JobOptions job_options = options.job;
  job_options.compiles = true;
  Job job(job_options, progress);
  refuse_to_overwrite(output, job.inputs());
  if (job.target().compiler && !is_engine(output))
    fail<UsageError>("an engine's name ends in .engine, .trt or .plan, unlike '{}'", output.string());
  const auto& converter = job.target().converter;
  if (converter && output.extension() != converter->extension)
    fail<UsageError>("the file's name ends in {}, unlike '{}'", converter->extension, output.string());
  if (!converter && is_tflite(output)) fail<UsageError>("a .tflite file needs --target litert");
  require_writable(output);
  // In a quantized model, where each node stands decides which kernels the runtime picks.
  if (!is_quantized(job.model()) && !converter) job.advance_to(Phase::lower);
  progress.begin("Compiling");
  Json result{{"output", output.string()}, {"target", job.plan().target}};
  result.update(job.target().compiler ? write_engine(job, options.calibration, output, progress)
                : converter           ? write_converted(job, output, progress)
                                      : write_onnx(job, !options.job.device.empty(), output, progress));
  result["notes"] = job.plan().notes;
  return result;
}

}  // namespace planish
