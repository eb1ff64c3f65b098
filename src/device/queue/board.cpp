#include "device/queue/board.h"

#include <fmt/ranges.h>

#include "base/hash.h"
#include "device/protocol/wire.h"
#include "device/queue/client.h"

namespace planish {
namespace {

/// Runs one job at a time, and waits for it.
class Dispatcher {
 public:
  Dispatcher(std::string board, Progress& progress)
      : board_(std::move(board)), progress_(progress), client_(progress) {}

  Json describe_board() {
    std::vector<std::string> names;
    const Json reply = client_.call("boards/list", Json::object());
    for (const Json& board : reply.at("boards")) {
      names.push_back(board.at("name"));
      if (names.back() != board_) continue;
      if (board.at("online") == false)
        progress_.note(fmt::format("board '{}' has no worker now, so its jobs wait for one", board_));
      return board.at("description");
    }
    fail("{} has no board '{}'{}{}; `planish worker` adds one", client_.url(), board_,
         names.empty() ? "" : ", only ", fmt::join(names, ", "));
  }

  /// If the job makes a file called `output`, that is put at `path`.
  Json run(JobRequest request, JobFiles& files, std::span<const Feed> feeds = {},
           const std::string& output = "", const Path& path = {}) {
    const TemporaryFolder folder;
    if (!feeds.empty()) {
      save_tensors(folder.path() / "feeds", feeds);
      request.feeds = files.add(folder.path() / "feeds");
    }
    const std::scoped_lock lock(mutex_);
    QuietProgress quiet(progress_);
    const std::string id = client_.submit({board_, request}, files, quiet);
    try {
      const Json job = client_.wait(id);
      if (!output.empty())
        client_.download(id, output, job.at("outputs").at(output).at("digest"), "", path, quiet);
      if (!feeds.empty()) client_.call("jobs/release", {{"id", id}});
      return job.at("result");
    } catch (...) {
      client_.cancel_quietly(id);
      throw;
    }
  }

 private:
  std::string board_;
  Progress& progress_;
  std::mutex mutex_;
  QueueClient client_;
};

Digest digest_of(const Feed& feed) {
  Hasher hasher;
  for (const Tensor& tensor : feed) hasher.add(tensor);
  return hasher.digest();
}

class BoardSession final : public Session {
 public:
  BoardSession(Dispatcher& jobs, std::string_view runtime, Artifact artifact, const SessionOptions& options)
      : jobs_(jobs),
        artifact_(std::move(artifact)),
        request_{.kind = "evaluate",
                 .runtime = std::string(runtime),
                 .models = {files_.add(artifact_)},
                 .threads = options.threads} {
    if (options.observer)
      fail("calibration cannot run on a queued board; add the device without --calibrates");
    request_.measure.layers = options.profile;
    const Json loaded = jobs_.run(request_, files_);
    signature_ = loaded.at("signature");
    loading = loaded.at("loading");
  }

  const Signature& signature() const override { return signature_; }
  bool wants_bulk() const override { return true; }

  void expect(std::span<const Feed> feeds) override {
    expected_.clear();
    const std::vector<Feed> outputs = evaluate(feeds);
    for (size_t index = 0; index < feeds.size(); ++index)
      expected_[digest_of(feeds[index])] = outputs.at(index);
  }

  std::vector<Tensor> run(const Feed& feed) override {
    const auto known = expected_.find(digest_of(feed));
    return known != expected_.end() ? known->second : evaluate({&feed, 1}).at(0);
  }

  std::vector<Layer> layer_times(size_t /*warmup_runs*/) override { return layers_; }

  static std::vector<Latency> time(std::span<Session* const> sessions, const Feed& feed,
                                   const TimingOptions& options) {
    auto& first = dynamic_cast<BoardSession&>(*sessions[0]);
    JobRequest request = first.request_;
    request.kind = "profile";
    request.timing = options;
    request.models.clear();
    JobFiles files;
    for (Session* session : sessions) {
      const auto& own = dynamic_cast<BoardSession&>(*session);
      request.models.push_back(own.request_.models[0]);
      files.include(own.files_);
    }
    const Json result = first.jobs_.run(request, files, {&feed, 1});
    first.layers_ = result.at("layers");
    return result.at("latencies");
  }

 private:
  std::vector<Feed> evaluate(std::span<const Feed> feeds) {
    const TemporaryFolder folder;
    JobFiles files;
    files.include(files_);
    jobs_.run(request_, files, feeds, "outputs", folder.path() / "outputs");
    return load_tensors(folder.path() / "outputs");
  }

  Dispatcher& jobs_;
  Artifact artifact_;
  JobFiles files_;
  JobRequest request_;
  Signature signature_;
  std::map<Digest, std::vector<Tensor>> expected_;
  std::vector<Layer> layers_;
};

class BoardRuntime final : public Runtime {
 public:
  BoardRuntime(Dispatcher& jobs, std::string name, Json facts)
      : jobs_(jobs), name_(std::move(name)), facts_(std::move(facts)) {}

  std::string_view name() const override { return name_; }
  std::string version() const override { return facts_.at("version"); }
  std::string provider() const override { return facts_.at("provider"); }
  std::string peculiarities() const override { return facts_.at("peculiarities"); }
  double compute_capability() const override { return facts_.at("compute_capability"); }

  std::unique_ptr<Session> load(const Artifact& artifact, const SessionOptions& options) const override {
    return std::make_unique<BoardSession>(jobs_, name_, artifact, options);
  }

  Compiled compile(const ModelFile& model, const CompileOptions& options,
                   Progress& /*progress*/) const override {
    const TemporaryFolder folder;
    JobFiles files;
    const Json result = jobs_.run(
        {.kind = "compile", .runtime = name_, .models = {files.add(Artifact(model))}, .compile = options},
        files, {}, "model.engine", folder.path() / "engine");
    const auto file = std::make_shared<MappedFile>(folder.path() / "engine");
    return {Tensor::view(DType::uint8, {std::ssize(file->bytes())}, file->bytes(), file),
            result.at("command"), result.at("seconds")};
  }

  Measurement measure(const ModelFile& engine, const MeasureOptions& options,
                      Progress& /*progress*/) const override {
    JobFiles files;
    return jobs_
        .run({.kind = "profile",
              .runtime = name_,
              .models = {files.add(Artifact(engine))},
              .measure = options},
             files)
        .at("measurement");
  }

 private:
  Dispatcher& jobs_;
  std::string name_;
  Json facts_;
};

class Board final : public Device {
 public:
  Board(DeviceSettings given, Progress& progress)
      : Device(std::move(given)),
        jobs_(std::string(settings().host()), progress),
        description_(jobs_.describe_board()),
        machine_(description_.at("machine")) {}

  const Machine& machine() const override { return machine_; }

  const Runtime& runtime(const std::string& name) override {
    if (!description_.at("runtimes").contains(name))
      fail("a queued board does not run {}; reach it over SSH instead", name);
    const Json& facts = description_.at("runtimes").at(name);
    if (facts.contains("error")) fail("board '{}': {}", settings().host(), facts["error"].get<std::string>());
    return runtimes_.try_emplace(name, jobs_, name, facts).first->second;
  }

  std::vector<Latency> time(std::span<Session* const> sessions, const Feed& feed,
                            const TimingOptions& options) override {
    return BoardSession::time(sessions, feed, options);
  }

 private:
  Dispatcher jobs_;
  Json description_;
  Machine machine_;
  std::map<std::string, BoardRuntime> runtimes_;
};

}  // namespace

std::unique_ptr<Device> open_board(DeviceSettings settings, Progress& progress) {
  return std::make_unique<Board>(std::move(settings), progress);
}

}  // namespace planish
