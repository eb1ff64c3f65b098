#pragma once

#include "base/error.h"
#include "base/json.h"
#include "deploy/engine_builder.h"
#include "deploy/verification.h"

namespace planish {

/// The compiler refused one model.
class BuildFailed : public Error {
 public:
  using Error::Error;
};

/// Where the builds of one job are compiled, timed and run.
class Rig {
 public:
  virtual ~Rig() = default;

  /// Runs the ONNX models that steer the search.
  virtual const Runtime& judge() const = 0;
  /// Runs the float model that all are compared with.
  virtual const Runtime& reference() const { return judge(); }
  /// How many more models it will compile. Empty if that costs nothing, and 0 if it cannot time any.
  virtual std::optional<int> builds_left() const = 0;
  virtual bool measures() const { return true; }

  virtual std::vector<Latency> time(const std::vector<const Variant*>& builds,
                                    const TimingOptions& options) = 0;
  virtual std::vector<Layer> profile(const Variant& build) = 0;
  /// The very artifact that is timed and delivered, for one thread a run.
  virtual std::unique_ptr<Session> load(const Variant& build) = 0;
  /// By kernel id, for the INT8 layers that the runtime tells about.
  virtual std::map<std::string, LayerCheck> check(const Placement& placement, const Variant& build,
                                                  const std::vector<Layer>& profile, const Feed& feed) = 0;

  /// Where it measures.
  virtual Json describe() const = 0;
  /// The files that save() writes, but for those of weights.
  virtual std::vector<std::string> file_names() const = 0;
  /// Writes the delivered build into `folder`, and adds what it wrote to the report.
  virtual void save(const Path& folder, const Variant& baseline, const Variant& delivered, bool quantized,
                    Json& report) = 0;
};

struct RigOptions {
  /// The first shows what to time on. All outlive the rig.
  std::vector<const Dataset*> data;
  int threads = 0;
  int max_builds = 6;
};

/// For a target whose runtime loads ONNX files, or files that Planish converts them to.
std::unique_ptr<Rig> direct_rig(Job& job, const RigOptions& options, Progress& progress);
/// For one that compiles engines. Without its compiler, the builds are only simulated.
std::unique_ptr<Rig> engine_rig(Job& job, const RigOptions& options, Progress& progress);

inline std::unique_ptr<Rig> open_rig(Job& job, const RigOptions& options, Progress& progress) {
  return (job.target().compiler ? engine_rig : direct_rig)(job, options, progress);
}

}  // namespace planish
