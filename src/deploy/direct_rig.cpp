#include <nlohmann/json.hpp>

#include "deploy/build_record.h"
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

class DirectRig final : public Rig {
 public:
  DirectRig(const Job& job, const RigOptions& options, Progress& progress)
      : job_(job),
        runtime_(job.runtime()),
        feed_(timing_feed(job, *options.data.at(0))),
        threads_(options.threads),
        progress_(progress) {}

  const Runtime& judge() const override { return runtime_; }
  std::optional<int> builds_left() const override { return std::nullopt; }

  std::vector<Latency> time(const std::vector<const Variant*>& builds,
                            const TimingOptions& options) override {
    std::vector<std::unique_ptr<Session>> owners;
    std::vector<Session*> sessions;
    for (const Variant* build : builds) {
      owners.push_back(runtime_.load(to_image(build->model), {.threads = threads_}));
      sessions.push_back(owners.back().get());
    }
    return job_.device().time(sessions, feed_, options);
  }

  std::vector<Layer> profile(const Variant& build) override {
    return profile_layers(job_.device(), runtime_, to_image(build.model), feed_, threads_, 1);
  }

  std::unique_ptr<Session> load(const Variant& build) override {
    return runtime_.load(to_image(build.model), {.threads = 1});
  }

  std::map<std::string, LayerCheck> check(const Placement& placement, const Variant& build,
                                          const std::vector<Layer>& profile, const Feed& feed) override {
    return check_layers(runtime_, placement, build.model, profile, feed, progress_);
  }

  Json describe() const override { return planish::describe(job_.device(), runtime_, threads_); }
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

 private:
  const Job& job_;
  const Runtime& runtime_;
  Feed feed_;
  int threads_;
  Progress& progress_;
};

}  // namespace

std::unique_ptr<Rig> direct_rig(Job& job, const RigOptions& options, Progress& progress) {
  return std::make_unique<DirectRig>(job, options, progress);
}

}  // namespace planish
