#include "runtime/litert/runtime.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <mutex>
#include <set>

#include "base/error.h"
#include "base/on_exit.h"
#include "runtime/litert/instance.h"
#include "runtime/litert/ports.h"
#include "runtime/timing.h"

namespace planish::litert {
namespace {

class FileSession final : public Session {
 public:
  FileSession(const Library& api, const Artifact& artifact, SessionOptions options)
      : api_(api),
        label_(label_of(artifact)),
        options_(std::move(options)),
        bytes_(bytes_of(artifact)),
        file_(decode(bytes_.bytes(), label_)),
        signature_(signature_of(file_)) {
    const auto start = std::chrono::steady_clock::now();
    idle_.push_back(take());
    loading.ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }

  const File& file() const { return file_; }
  const Signature& signature() const override { return signature_; }

  std::vector<Tensor> run(const Feed& feed) override {
    require_fitting(signature_.inputs, feed, "'" + label_ + "'");
    auto instance = take();
    std::vector<Tensor> outputs = explaining("run", [&] { return instance->run(feed); });
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(instance));
    return outputs;
  }

  std::vector<Layer> layer_times(size_t warmup_runs) override {
    return attribute(file_, kernels(warmup_runs));
  }

  std::vector<KernelRun> kernels(size_t warmup_runs) const {
    const auto& runs = idle_.at(0)->profiles();
    if (runs.size() <= warmup_runs) fail("LiteRT has recorded no run of '{}'", label_);
    std::vector<KernelRun> typical = runs.back();
    for (size_t index = 0; index < typical.size(); ++index) {
      std::vector<int64_t> times_us;
      for (const auto& run : std::span(runs).subspan(warmup_runs)) {
        if (run.size() == typical.size()) times_us.push_back(std::llround(run[index].ms * 1000));
      }
      typical[index].ms = trimmed_mean(std::move(times_us)) / 1000;
    }
    return typical;
  }

 private:
  std::unique_ptr<Instance> take() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return explaining("load",
                        [&] { return std::make_unique<Instance>(api_, file_, bytes_.bytes(), options_); });
    }
    auto instance = std::move(idle_.back());
    idle_.pop_back();
    return instance;
  }

  template <typename Call>
  std::invoke_result_t<Call> explaining(std::string_view verb, const Call& call) const {
    try {
      return call();
    } catch (const Error& error) {
      std::set<std::string> custom;
      for (const Operator& op : file_.operators) {
        if (op.op == Op::custom) custom.insert(op.custom);
      }
      fail("LiteRT cannot {} '{}': {}{}{}", verb, label_, error.what(),
           custom.empty() ? "" : "; it has the custom operators ", fmt::join(custom, ", "));
    }
  }

  const Library& api_;
  std::string label_;
  SessionOptions options_;
  Tensor bytes_;
  File file_;
  Signature signature_;
  std::mutex mutex_;
  /// Each caller that runs beside another needs one of its own.
  std::vector<std::unique_ptr<Instance>> idle_;
};

// The first model of a process makes XNNPACK announce itself on standard error, whatever the options say.
void take_greeting(const Library& api) {
  const FileTensor number{"x", DType::float32, {1}};
  const File file{{number, number}, {{Op::relu, {0}, {1}}}, {{"x", 0}}, {{"y", 1}}};
  const Tensor bytes = encode(file);
  const int errors = ::dup(STDERR_FILENO);
  const int nowhere = ::open("/dev/null", O_WRONLY | O_CLOEXEC);
  ::dup2(nowhere, STDERR_FILENO);
  const OnExit restore([&] {
    ::dup2(errors, STDERR_FILENO);
    ::close(errors);
    ::close(nowhere);
  });
  const Instance first(api, file, bytes.bytes(), {.threads = 1});
}

class LiteRt final : public Runtime {
 public:
  explicit LiteRt(const Library& api) : api_(api) {
    static std::once_flag once;
    std::call_once(once, take_greeting, api);
  }

  std::string_view name() const override { return "litert"; }
  std::string version() const override { return api_.version; }
  std::string provider() const override { return ""; }
  std::string peculiarities() const override { return "litert " + api_.version; }

  std::unique_ptr<Session> load(const Artifact& artifact, const SessionOptions& options) const override {
    return std::make_unique<FileSession>(api_, artifact, options);
  }

  Measurement measure(const ModelFile& model, const MeasureOptions& options,
                      Progress& progress) const override {
    Measurement found;
    auto session = std::make_unique<FileSession>(api_, model, SessionOptions{.threads = options.threads});
    found.shapes = shapes_to_time(session->file(), options.shapes);
    const Feed feed = random_feed(session->signature().inputs, found.shapes, 1, 1);
    const auto time = [&](const TimingOptions& timing) {
      return time_sessions(std::array<Session*, 1>{session.get()}, feed, timing, progress)[0];
    };
    found.load_ms = session->loading.ms;
    found.first_run_ms = time({.seconds = 0, .min_runs = 1, .warmup_runs = 0}).mean_ms;
    found.latency = time({options.seconds, options.runs, options.warmup_runs});
    found.peak_memory_bytes = found.latency.conditions.peak_memory_bytes;
    if (!options.layers) return found;
    session.reset();
    session = std::make_unique<FileSession>(api_, model,
                                            SessionOptions{.threads = options.threads, .profile = true});
    const TimingOptions runs = profiling_runs(options.seconds);
    time(runs);
    const std::vector<KernelRun> kernels = session->kernels(runs.warmup_runs);
    found.layers = attribute(session->file(), kernels);
    found.delegation = delegation_of(kernels);
    return found;
  }

 private:
  const Library& api_;
};

}  // namespace

Tensor bytes_of(const Artifact& artifact) {
  if (const auto* image = std::get_if<ModelImage>(&artifact)) return image->weights.at(0).second;
  const auto file = std::make_shared<MappedFile>(std::get<ModelFile>(artifact).path);
  return Tensor::view(DType::uint8, {std::ssize(file->bytes())}, file->bytes(), file);
}

std::string label_of(const Artifact& artifact) {
  const std::string label = std::visit([](const auto& model) { return model.label; }, artifact);
  const auto* file = std::get_if<ModelFile>(&artifact);
  return label.empty() && file ? file->path.string() : label;
}

std::unique_ptr<Runtime> open_litert(const std::string& wanted) {
  return std::make_unique<LiteRt>(library(wanted));
}

}  // namespace planish::litert
