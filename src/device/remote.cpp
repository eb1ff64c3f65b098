// A device, its runtimes and their sessions, as seen through an agent.
#include <set>

#include "base/hash.h"
#include "base/installation.h"
#include "device/android/phone.h"
#include "device/connection.h"
#include "device/device.h"
#include "device/protocol/lock.h"
#include "device/protocol/wire.h"
#include "device/queue/board.h"
#include "runtime/litert/runtime.h"

namespace planish {
namespace {

/// Contents by their digests.
class Parcel {
 public:
  /// Returns the digest. The bytes must outlive the parcel.
  std::string add(std::span<const std::byte> bytes) {
    return contents_.emplace(Hasher().add(bytes).digest().hex(), bytes).first->first;
  }
  std::string add(const Path& file) { return add(files_.emplace_back(file).bytes()); }

  /// Sends what the device lacks, and returns whether there was any. `sent` is what the job has there.
  bool deliver(Connection& connection, std::set<std::string>& sent, const Progress& progress) const {
    constexpr size_t piece_bytes = size_t{4} << 20;
    std::map<std::string, size_t> sizes;
    for (const auto& [digest, bytes] : contents_) {
      if (sent.insert(digest).second) sizes[digest] = bytes.size();
    }
    if (sizes.empty()) return false;
    const std::vector<std::string> missing =
        connection.call({{{"do", "claim"}, {"sizes", sizes}}}).head.at("missing");
    for (const std::string& digest : missing) {
      auto rest = contents_.at(digest);
      do {
        if (progress.is_cancelled()) throw Cancelled();
        const auto piece = rest.first(std::min(rest.size(), piece_bytes));
        rest = rest.subspan(piece.size());
        connection.tell({{{"do", "put"}, {"digest", digest}, {"last", rest.empty()}},
                         {Tensor::view(DType::uint8, {std::ssize(piece)}, piece, nullptr)}});
      } while (!rest.empty());
    }
    return !missing.empty();
  }

 private:
  std::map<std::string, std::span<const std::byte>> contents_;
  std::deque<MappedFile> files_;
};

// Each weight travels by itself, since the builds of a search share most of them.
Json pack(const ModelImage& image, Parcel& parcel) {
  Json weights = Json::array();
  for (const auto& [name, tensor] : image.weights) {
    weights.push_back({{"name", name},
                       {"digest", parcel.add(tensor.bytes())},
                       {"dtype", tensor.dtype()},
                       {"shape", tensor.shape()}});
  }
  return {{"proto", parcel.add(std::as_bytes(std::span(image.proto)))},
          {"weights", weights},
          {"label", image.label}};
}

Json pack(const ModelFile& model, Parcel* parcel) {
  const Path path = std::filesystem::absolute(model.path);
  KeyValues files;
  if (parcel) {
    files[path.filename()] = parcel->add(model.path);
    for (const Path& file : model.weight_files)
      files[std::filesystem::absolute(file).lexically_relative(path.parent_path())] = parcel->add(file);
  }
  return {{"path", (parcel ? path.filename() : path).string()},
          {"files", files},
          {"label", model.label.empty() ? model.path.string() : model.label}};
}

class RemoteSession final : public Session {
 public:
  RemoteSession(Connection& connection, const Json& loaded, Observer observer)
      : connection_(connection),
        id_(loaded.at("id")),
        signature_(loaded.at("signature")),
        observer_(std::move(observer)) {
    loading = loaded.at("loading");
  }
  RemoteSession(const RemoteSession&) = delete;
  RemoteSession& operator=(const RemoteSession&) = delete;
  ~RemoteSession() override {
    try {
      connection_.call({{{"do", "drop"}, {"session", id_}}});
    } catch (...) {  // NOLINT(bugprone-empty-catch): the next call throws the same
    }
  }

  int64_t id() const { return id_; }
  const Signature& signature() const override { return signature_; }

  std::vector<Tensor> run(const Feed& feed) override {
    return connection_.call({{{"do", "run"}, {"session", id_}}, feed}, observer_).tensors;
  }

  std::vector<Layer> layer_times(size_t warmup_runs) override {
    return connection_.call({{{"do", "layers"}, {"session", id_}, {"warmup_runs", warmup_runs}}})
        .head.at("layers");
  }

 private:
  Connection& connection_;
  int64_t id_;
  Signature signature_;
  Observer observer_;
};

class RemoteDevice;

class RemoteRuntime final : public Runtime {
 public:
  RemoteRuntime(RemoteDevice& device, std::string name, const Json& opened, std::string peculiarities)
      : device_(device),
        name_(std::move(name)),
        version_(opened.at("version")),
        provider_(opened.at("provider")),
        compute_capability_(opened.at("compute_capability")),
        peculiarities_(std::move(peculiarities)) {}

  std::string_view name() const override { return name_; }
  std::string version() const override { return version_; }
  std::string provider() const override { return provider_; }
  std::string peculiarities() const override { return peculiarities_; }
  std::unique_ptr<Session> load(const Artifact& artifact, const SessionOptions& options) const override;
  Compiled compile(const ModelFile& model, const CompileOptions& options, Progress& progress) const override;
  Measurement measure(const ModelFile& engine, const MeasureOptions& options,
                      Progress& progress) const override;
  double compute_capability() const override { return compute_capability_; }

 private:
  RemoteDevice& device_;
  std::string name_;
  std::string version_;
  std::string provider_;
  double compute_capability_;
  std::string peculiarities_;
};

class RemoteDevice final : public Device {
 public:
  RemoteDevice(DeviceSettings given, std::unique_ptr<TemporaryFolder> folder, Progress& progress)
      : Device(std::move(given)),
        progress_(progress),
        folder_(std::move(folder)),
        connection_(settings(), progress),
        machine_(connection_.call({{{"do", "describe"}}}).head.at("machine")) {}

  const Machine& machine() const override { return machine_; }

  const Runtime& runtime(const std::string& name) override {
    if (const auto known = runtimes_.find(name); known != runtimes_.end()) return known->second;
    const Message opened = connection_.call(
        {{{"do", "open"}, {"runtime", name}, {"settings", settings().runtime}, {"holder", this_holder()}}});
    const Json peculiarities{opened.head.at("version"), machine_.family, machine_.accelerators,
                             settings().runtime};
    return runtimes_.try_emplace(name, *this, name, opened.head, to_text(peculiarities)).first->second;
  }

  std::vector<Latency> time(std::span<Session* const> sessions, const Feed& feed,
                            const TimingOptions& options) override {
    std::vector<int64_t> ids;
    for (Session* session : sessions) ids.push_back(dynamic_cast<RemoteSession&>(*session).id());
    return connection_.call({{{"do", "time"}, {"sessions", ids}, {"options", options}}, feed})
        .head.at("latencies");
  }

  std::unique_ptr<Session> load(const std::string& runtime, const Artifact& artifact,
                                const SessionOptions& options) {
    const Message loaded = call_with(
        artifact,
        {{"do", "load"}, {"runtime", runtime}, {"options", options}, {"observed", bool{options.observer}}});
    return std::make_unique<RemoteSession>(connection_, loaded.head, options.observer);
  }

  Compiled compile(const std::string& runtime, const ModelFile& model, const CompileOptions& options) {
    const Message built = call_with(
        model, {{"do", "compile"}, {"runtime", runtime}, {"options", options}, {"keep", !is_here()}});
    const std::scoped_lock lock(uploading_);
    sent_.insert(built.head.at("digest").get<std::string>());
    return {built.tensors.at(0), built.head.at("command"), built.head.at("seconds")};
  }

  Measurement measure(const std::string& runtime, const ModelFile& engine, const MeasureOptions& options) {
    return call_with(engine, {{"do", "measure"}, {"runtime", runtime}, {"options", options}})
        .head.at("measurement");
  }

 private:
  bool is_here() const { return settings().scheme() == "local"; }

  Message call_with(const Artifact& artifact, Json head) {
    Parcel parcel;
    const auto* file = std::get_if<ModelFile>(&artifact);
    head.update(file ? pack(*file, is_here() ? nullptr : &parcel)
                     : pack(std::get<ModelImage>(artifact), parcel));
    std::unique_lock lock(uploading_);
    head["uploaded"] = parcel.deliver(connection_, sent_, progress_);
    lock.unlock();
    return connection_.call({.head = std::move(head)});
  }

  Progress& progress_;
  std::unique_ptr<TemporaryFolder> folder_;
  Connection connection_;
  Machine machine_;
  std::map<std::string, RemoteRuntime> runtimes_;
  std::mutex uploading_;
  std::set<std::string> sent_;
};

std::unique_ptr<Session> RemoteRuntime::load(const Artifact& artifact, const SessionOptions& options) const {
  return device_.load(name_, artifact, options);
}

// The device has the job's progress already.
Compiled RemoteRuntime::compile(const ModelFile& model, const CompileOptions& options,
                                Progress& /*progress*/) const {
  return device_.compile(name_, model, options);
}

Measurement RemoteRuntime::measure(const ModelFile& engine, const MeasureOptions& options,
                                   Progress& /*progress*/) const {
  return device_.measure(name_, engine, options);
}

}  // namespace

std::unique_ptr<Device> open_agent(DeviceSettings settings, Progress& progress) {
  if (settings.scheme() == "hub") return open_board(std::move(settings), progress);
  if (settings.scheme() == "adb") return open_phone(std::move(settings), progress);
  if (settings.is_in_cloud())
    fail<UsageError>(
        "'{}' is in a cloud, where Planish can only compile, profile and invoke; do the rest without it",
        settings.name);
  std::unique_ptr<TemporaryFolder> folder;
  if (settings.scheme() == "local") {
    std::string& timing_caches = settings.runtime.trtexec.timing_caches;
    if (settings.folder.empty() && timing_caches.empty()) timing_caches = cache_folder() / "timing-caches";
    if (settings.folder.empty()) settings.folder = (folder = std::make_unique<TemporaryFolder>())->path();
    if (settings.runtime.library.empty()) settings.runtime.library = onnxruntime_library();
    if (settings.runtime.litert_library.empty()) settings.runtime.litert_library = litert::default_library();
  } else {
    progress.begin("Connecting");
  }
  return std::make_unique<RemoteDevice>(std::move(settings), std::move(folder), progress);
}

}  // namespace planish
