#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/shell.h"
#include "deploy/build_record.h"
#include "deploy/loading.h"
#include "deploy/profiling.h"
#include "deploy/rig.h"
#include "deploy/summaries.h"
#include "graph/fingerprint.h"
#include "graph/io.h"

namespace planish {
namespace {

std::string duration_text(double seconds) {
  return seconds < 90 ? fmt::format("{:.0f} s", std::ceil(seconds)) : fmt::format("{:.0f} min", seconds / 60);
}

class EngineRig final : public Rig {
 public:
  EngineRig(Job& job, const RigOptions& options, Progress& progress)
      : job_(job),
        builder_(job, options.data.at(0), progress),
        max_builds_(options.max_builds),
        progress_(progress) {
    if (max_builds_ < 2)
      fail<UsageError>("the baseline and one other take 2 builds, so {} are too few", max_builds_);
    builder_.choose_shapes(options.data);
  }

  const Runtime& judge() const override { return simulator(job_.target().description.arithmetic); }
  bool measures() const override { return job_.has_runtime(); }
  std::optional<int> builds_left() const override {
    return measures() ? max_builds_ - static_cast<int>(engines_.size()) : 0;
  }

  // Each build is timed by a process of its own, with the same flags.
  std::vector<Latency> time(const std::vector<const Variant*>& builds,
                            const TimingOptions& options) override {
    std::vector<Latency> latencies;
    latencies.reserve(builds.size());
    for (const Variant* build : builds)
      latencies.push_back(
          measure(*build, {.seconds = 2 * options.seconds, .runs = options.min_runs}).latency);
    return latencies;
  }

  std::vector<Layer> profile(const Variant& build) override {
    if (!measures()) return {};
    std::optional<std::vector<Layer>>& layers = engine_of(build).layers;
    if (!layers) layers = measure(build, {.layers = true}).layers;
    return *layers;
  }

  std::unique_ptr<Session> load(const Variant& build) override {
    if (!measures()) {
      const Model file = builder_.finish(build).model;
      job_.require_support(file);
      return judge().load(to_image(corrected_for_onnxruntime(file).value_or(file)), {.threads = 1});
    }
    return standing_for(job_.runtime().load(engine_of(build).file), build.model.signature());
  }

  std::map<std::string, LayerCheck> check(const Placement& placement, const Variant& /*build*/,
                                          const std::vector<Layer>& profile, const Feed& /*feed*/) override {
    std::map<std::string_view, bool> in_integers;
    for (const Layer& layer : profile) {
      if (layer.converts || layer.is_opaque) continue;
      for (const std::string& node : layer.nodes) in_integers[node] |= layer.integer;
    }
    std::map<std::string, LayerCheck> checks;
    for (const Kernel* kernel : placement.int8_layers()) {
      if (in_integers.contains(kernel->id()))
        checks[kernel->id()].ran_in_integers = in_integers[kernel->id()];
    }
    return checks;
  }

  Json describe() const override {
    return measures() ? planish::describe(job_.device(), job_.runtime(), 0) : Json();
  }

  std::vector<std::string> file_names() const override {
    return {"model.onnx",    "model.engine",    "model.engine.json",
            "baseline.onnx", "baseline.engine", "baseline.engine.json"};
  }

  void save(const Path& folder, const Variant& baseline, const Variant& delivered, bool quantized,
            Json& report) override {
    save_one(folder / "model.onnx", delivered, quantized, report["delivered"], report["files"]);
    save_one(folder / "baseline.onnx", baseline, false, report["float"], report["files"]);
    report["engines_built"] = engines_.size();
  }

 private:
  struct Built {
    Deliverable source;
    ModelFile file;
    double seconds = 0;
    std::vector<std::string> build_command;
    std::vector<std::string> timing_command;
    std::optional<std::vector<Layer>> layers;
  };

  Built& engine_of(const Variant& build) {
    const Digest key = Fingerprints(build.model).of_model();
    if (const auto known = engines_.find(key); known != engines_.end()) return known->second;
    if (engines_.empty())
      progress_.note(fmt::format("building at most {} engines, each of which can take minutes", max_builds_));
    Deliverable source = builder_.finish(build);
    Compiled compiled;
    try {
      compiled = builder_.compile(source);
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      throw BuildFailed(error.what());
    }
    const ModelFile file{.path = folder_.path() / (key.hex() + ".engine"), .label = job_.original().label()};
    builder_.save(file.path, compiled.bytes, source);
    if (engines_.empty()) {
      progress_.note(fmt::format("the first engine took {}; at that pace, the others take up to {}",
                                 duration_text(compiled.seconds),
                                 duration_text(compiled.seconds * (max_builds_ - 1))));
    }
    return engines_.try_emplace(key, std::move(source), file, compiled.seconds, compiled.command)
        .first->second;
  }

  Measurement measure(const Variant& build, MeasureOptions options) {
    Built& engine = engine_of(build);
    options.shapes = test_shapes(builder_.shapes());
    progress_.begin("Timing");
    Measurement measurement = job_.runtime().measure(engine.file, options, progress_);
    if (!options.layers) engine.timing_command = measurement.command;
    return measurement;
  }

  void save_one(const Path& path, const Variant& build, bool quantized, Json& entry, Json& names) {
    Deliverable source = measures() ? engine_of(build).source : builder_.finish(build);
    job_.require_support(source.model);
    if (quantized) record_build(source.model, job_);
    std::vector<Path> files = save_model(source.model, path);
    entry["size_bytes"] = total_size(files);
    entry["command"] =
        shell_line(job_.target().compiler->command(path.filename(), {source.precisions, builder_.shapes()}));
    if (measures()) {
      const Built& engine = engine_of(build);
      const MappedFile bytes(engine.file.path);
      const Tensor view = Tensor::view(DType::uint8, {std::ssize(bytes.bytes())}, bytes.bytes(), nullptr);
      std::ranges::copy(builder_.save(Path(path).replace_extension(".engine"), view, source),
                        back_inserter(files));
      entry.update({{"size_bytes", bytes.bytes().size()},
                    {"build_seconds", engine.seconds},
                    {"built_with", shell_line(engine.build_command)},
                    {"timed_with", shell_line(engine.timing_command)}});
    }
    for (const Path& file : files) names.push_back(file.filename().string());
  }

  Job& job_;
  EngineBuilder builder_;
  int max_builds_;
  Progress& progress_;
  TemporaryFolder folder_;
  std::map<Digest, Built> engines_;
};

}  // namespace

std::unique_ptr<Rig> engine_rig(Job& job, const RigOptions& options, Progress& progress) {
  return std::make_unique<EngineRig>(job, options, progress);
}

}  // namespace planish
