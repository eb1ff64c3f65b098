#include "device/android/phone.h"

#include <mutex>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/shell.h"
#include "device/android/adb.h"
#include "device/protocol/lock.h"
#include "runtime/litert/ports.h"
#include "runtime/litert/runtime.h"

namespace planish {
namespace {

constexpr const char* usual_program = "/data/local/tmp/benchmark_model";

/// A folder on the phone for the length of one job, and benchmark_model in it.
class Stage {
 public:
  Stage(const DeviceSettings& settings, const Adb& adb, Progress& progress)
      : settings_(settings),
        adb_(adb),
        progress_(progress),
        lock_(this_holder(), progress, Hasher().add(adb.serial()).digest().hex()),
        folder_(fmt::format("{}/{}", settings.folder.empty() ? "/data/local/tmp" : settings.folder,
                            here_.path().filename().string())) {}
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  // Ending adb leaves the phone's process alive. The brackets keep the pattern from finding this command.
  ~Stage() {
    const std::string own = here_.path().filename();
    adb_.clean_up(
        fmt::format("pkill -f '{}/[b]enchmark_model'; rm -rf {}", own, shell_line(std::array{folder_})));
  }

  void install() {
    adb_.shell({"mkdir", "-p", folder_});
    if (const std::string& own = settings_.benchmark.program; !own.empty()) {
      adb_.push(InputFile(own).path(), program());
    } else if (const std::string complaint = adb_.shell({"cp", usual_program, program()});
               !complaint.empty()) {
      fail("the phone has no {}; give the device LiteRT's Android build of it, with --benchmark-model",
           usual_program);
    }
    adb_.shell({"chmod", "755", program()});
  }

  Measurement run(const Tensor& bytes, const litert::File& file, const MeasureOptions& options) {
    std::vector<std::string> command = litert::benchmark_flags(settings_.benchmark, options);
    const InputShapes shapes = litert::shapes_to_time(file, options.shapes);
    std::ranges::move(litert::input_flags(file, shapes), std::inserter(command, command.begin()));
    std::vector<std::string> words = settings_.launcher;
    words.insert(words.end(), {program(), "--graph=" + send(bytes)});
    words.insert(words.end(), command.begin(), command.end());
    Measurement found = litert::read_benchmark_log(adb_.shell(words, options.seconds), file).measurement;
    progress_.throw_if_cancelled();
    found.shapes = shapes;
    found.command = std::move(command);
    found.command.insert(found.command.begin(), "benchmark_model");
    return found;
  }

 private:
  std::string program() const { return folder_ + "/benchmark_model"; }

  std::string send(const Tensor& bytes) {
    std::string path = fmt::format("{}/{}.tflite", folder_, Hasher().add(bytes).digest().hex());
    if (sent_.contains(path)) return path;
    write_file(here_.path() / "model.tflite", bytes.bytes());
    adb_.push(here_.path() / "model.tflite", path);
    return *sent_.insert(path).first;
  }

  const DeviceSettings& settings_;
  const Adb& adb_;
  Progress& progress_;
  MachineLock lock_;
  TemporaryFolder here_;
  std::string folder_;
  std::set<std::string> sent_;
};

class PhoneSession final : public Session {
 public:
  PhoneSession(const Artifact& artifact, SessionOptions options, std::string library)
      : label_(litert::label_of(artifact)),
        bytes_(litert::bytes_of(artifact)),
        file_(litert::decode(bytes_.bytes(), label_)),
        signature_(litert::signature_of(file_)),
        options_(std::move(options)),
        library_(std::move(library)) {}

  const Signature& signature() const override { return signature_; }

  std::vector<Tensor> run(const Feed& feed) override {
    std::unique_lock lock(mutex_);
    if (!here_) here_ = litert::open_litert(library_)->load(image_of_file(bytes_, label_), {.threads = 1});
    lock.unlock();
    return here_->run(feed);
  }

  std::vector<Layer> layer_times(size_t /*warmup_runs*/) override { return layers_; }

  Measurement measure(Stage& stage, MeasureOptions options, size_t processors) {
    options.threads = options_.threads == 0 ? static_cast<int>(processors) : options_.threads;
    options.layers = options_.profile;
    Measurement found = stage.run(bytes_, file_, options);
    layers_ = found.layers;
    return found;
  }

 private:
  std::string label_;
  Tensor bytes_;
  litert::File file_;
  Signature signature_;
  SessionOptions options_;
  std::string library_;
  std::mutex mutex_;
  std::unique_ptr<Session> here_;
  std::vector<Layer> layers_;
};

class PhoneRuntime final : public Runtime {
 public:
  PhoneRuntime(const DeviceSettings& settings, Stage& stage, size_t processors)
      : settings_(settings), stage_(stage), processors_(processors) {}

  std::string_view name() const override { return "litert"; }
  std::string version() const override { return "(benchmark_model)"; }
  std::string provider() const override {
    const std::string& delegate = settings_.benchmark.delegate;
    return delegate == "gpu" ? "GPU" : delegate == "nnapi" ? "NNAPI" : "";
  }
  std::string results_from() const override { return "this machine's CPU, not the phone"; }

  std::unique_ptr<Session> load(const Artifact& artifact, const SessionOptions& options) const override {
    return std::make_unique<PhoneSession>(artifact, options, settings_.runtime.litert_library);
  }

  // The profiler slows the runs down, so it gets runs of its own.
  Measurement measure(const ModelFile& model, const MeasureOptions& options,
                      Progress& /*progress*/) const override {
    Measurement found =
        PhoneSession(model, {.threads = options.threads}, "").measure(stage_, options, processors_);
    if (!options.layers) return found;
    const TimingOptions runs = profiling_runs(options.seconds);
    Measurement profiled =
        PhoneSession(model, {.threads = options.threads, .profile = true}, "")
            .measure(stage_, {.shapes = options.shapes, .seconds = runs.seconds, .runs = runs.min_runs},
                     processors_);
    found.layers = std::move(profiled.layers);
    found.delegation = std::move(profiled.delegation);
    return found;
  }

 private:
  const DeviceSettings& settings_;
  Stage& stage_;
  size_t processors_;
};

class Phone final : public Device {
 public:
  Phone(DeviceSettings given, Progress& progress)
      : Device(std::move(given)),
        progress_(progress),
        adb_(settings(), progress),
        machine_(adb_.describe()) {}

  const Machine& machine() const override { return machine_; }

  const Runtime& runtime(const std::string& name) override {
    if (name != "litert")
      fail<UsageError>("a phone runs only .tflite files, not those of {}; pass --target litert", name);
    if (runtime_) return *runtime_;
    stage_.emplace(settings(), adb_, progress_).install();
    return runtime_.emplace(settings(), *stage_, machine_.processors);
  }

  // Each is timed by a process of its own, on inputs that benchmark_model makes up.
  std::vector<Latency> time(std::span<Session* const> sessions, const Feed& /*feed*/,
                            const TimingOptions& options) override {
    progress_.begin("Timing", sessions.size());
    std::vector<Latency> latencies;
    for (Session* session : sessions) {
      const MeasureOptions wanted{
          .seconds = options.seconds, .runs = options.min_runs, .warmup_runs = options.warmup_runs};
      latencies.push_back(
          dynamic_cast<PhoneSession&>(*session).measure(*stage_, wanted, machine_.processors).latency);
      progress_.advance();
    }
    return latencies;
  }

 private:
  Progress& progress_;
  Adb adb_;
  Machine machine_;
  std::optional<Stage> stage_;
  std::optional<PhoneRuntime> runtime_;
};

}  // namespace

std::unique_ptr<Device> open_phone(DeviceSettings settings, Progress& progress) {
  progress.begin("Connecting");
  return std::make_unique<Phone>(std::move(settings), progress);
}

}  // namespace planish
