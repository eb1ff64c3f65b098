#include <nlohmann/json.hpp>

#include "deploy/build_record.h"
#include "deploy/conversion.h"
#include "deploy/profiling.h"
#include "deploy/rig.h"
#include "deploy/summaries.h"
#include "graph/io.h"

namespace planish {
namespace {

Feed timing_feed(const Job& job, const Dataset& data) {
  if (job.shapes().empty()) return data.feed(0);
  return random_feed(job.original().signature().inputs, test_shapes(job.shapes()), 1, 32);
}

class DirectRig : public Rig {
 public:
  DirectRig(const Job& job, const RigOptions& options, Progress& progress)
      : job_(job),
        runtime_(&job.runtime()),
        feed_(timing_feed(job, *options.data.at(0))),
        threads_(options.threads),
        progress_(progress) {}

  const Runtime& judge() const override { return *runtime_; }
  std::optional<int> builds_left() const override { return std::nullopt; }

  std::vector<Latency> time(const std::vector<const Variant*>& builds,
                            const TimingOptions& options) override {
    std::vector<std::unique_ptr<Session>> owners;
    std::vector<Session*> sessions;
    for (const Variant* build : builds) {
      owners.push_back(runtime_->load(to_image(build->model), {.threads = threads_}));
      sessions.push_back(owners.back().get());
    }
    return job_.device().time(sessions, feed_, options);
  }

  std::vector<Layer> profile(const Variant& build) override {
    return profile_layers(job_.device(), *runtime_, to_image(build.model), feed_, threads_, 1);
  }

  std::unique_ptr<Session> load(const Variant& build) override {
    return runtime_->load(to_image(build.model), {.threads = 1});
  }

  std::map<std::string, LayerCheck> check(const Placement& placement, const Variant& build,
                                          const std::vector<Layer>& profile, const Feed& feed) override {
    return check_layers(*runtime_, placement, build.model, profile, feed, progress_);
  }

  Json describe() const override { return planish::describe(job_.device(), *runtime_, threads_); }
  std::vector<std::string> file_names() const override { return {"model.onnx"}; }

  void save(const Path& folder, const Variant& /*baseline*/, const Variant& delivered, bool quantized,
            Json& report) override {
    Model model = delivered.model;
    (quantized ? record_build : record_shapes)(model, job_);
    const auto files = save_model(model, folder / "model.onnx");
    report["float"]["size_bytes"] = total_size(job_.original().files);
    report["delivered"]["size_bytes"] = total_size(files);
    for (const Path& file : files) report["files"].push_back(file.filename().string());
  }

 protected:
  const Job& job() const { return job_; }
  void run_on(const Runtime& runtime) { runtime_ = &runtime; }

 private:
  const Job& job_;
  const Runtime* runtime_;
  Feed feed_;
  int threads_;
  Progress& progress_;
};

// The search judges its many candidates on this machine's runtime, so that only those that are timed travel.
class ConvertingRig final : public DirectRig {
 public:
  ConvertingRig(Job& job, const RigOptions& options, Progress& progress)
      : DirectRig(job, options, progress),
        conversion_(job, options.data),
        here_(open_runtime(job.target().runtime, job.device().settings().runs_here()
                                                     ? job.device().settings().runtime
                                                     : RuntimeSettings{})),
        judge_(conversion_.through(*here_)),
        on_device_(conversion_.through(job.runtime())) {
    run_on(*on_device_);
    job.require_support(conversion_.with_fixed_sizes(job.model()));
  }

  const Runtime& judge() const override { return *judge_; }
  const Runtime& reference() const override { return onnxruntime(); }
  std::vector<std::string> file_names() const override { return {"model.onnx", file_name()}; }

  void save(const Path& folder, const Variant& baseline, const Variant& delivered, bool quantized,
            Json& report) override {
    DirectRig::save(folder, baseline, delivered, quantized, report);
    Model model = delivered.model;
    if (quantized) record_build(model, job());
    const Tensor bytes = conversion_.convert(std::move(model));
    write_file(folder / file_name(), bytes.bytes());
    report["delivered"].update(describe_ports(bytes));
    report["delivered"]["size_bytes"] = bytes.bytes().size();
    report["files"].push_back(file_name());
  }

 private:
  std::string file_name() const { return "model" + job().target().converter->extension; }

  Conversion conversion_;
  std::unique_ptr<Runtime> here_;
  std::unique_ptr<Runtime> judge_;
  std::unique_ptr<Runtime> on_device_;
};

}  // namespace

std::unique_ptr<Rig> direct_rig(Job& job, const RigOptions& options, Progress& progress) {
  if (job.target().converter) return std::make_unique<ConvertingRig>(job, options, progress);
  return std::make_unique<DirectRig>(job, options, progress);
}

}  // namespace planish
