#include "agent/server.h"

#include <unistd.h>

#include <semaphore>
#include <set>

#include "agent/store.h"
#include "base/hash.h"
#include "base/on_exit.h"
#include "base/parallel.h"
#include "device/protocol/channel.h"
#include "device/protocol/lock.h"
#include "device/protocol/wire.h"

namespace planish {
namespace {

using Steady = std::chrono::steady_clock;

/// Knows since when each call into the runtime has been running.
class Watchdog {
 public:
  template <typename Call>
  auto watch(const Call& call) {
    std::unique_lock lock(mutex_);
    const auto entry = starts_.insert(Steady::now());
    lock.unlock();
    const OnExit leave([&] {
      lock.lock();
      starts_.erase(entry);
    });
    return call();
  }

  Channel::Seconds longest() {
    const std::scoped_lock lock(mutex_);
    return starts_.empty() ? Steady::duration() : Steady::now() - *starts_.begin();
  }

 private:
  std::mutex mutex_;
  std::multiset<Steady::time_point> starts_;
};

class WatchedSession final : public Session {
 public:
  WatchedSession(std::unique_ptr<Session> session, Watchdog& watchdog)
      : session_(std::move(session)), watchdog_(watchdog) {
    loading = session_->loading;
  }

  const Signature& signature() const override { return session_->signature(); }
  std::vector<Tensor> run(const Feed& feed) override {
    return watchdog_.watch([&] { return session_->run(feed); });
  }
  std::vector<Layer> layer_times(size_t warmup_runs) override {
    return watchdog_.watch([&] { return session_->layer_times(warmup_runs); });
  }

 private:
  std::unique_ptr<Session> session_;
  Watchdog& watchdog_;
};

/// One request while it runs. Its progress goes to Planish as events.
class Request final : public Progress {
 public:
  Request(Channel& channel, int64_t id) : channel_(channel), id_(id) {}

  void send(Message message) {
    message.head["id"] = id_;
    channel_.send(message);
  }

 private:
  void on_begin(std::string_view stage, size_t total) override {
    send({{{"event", "begin"}, {"stage", stage}, {"total", total}}});
  }
  void on_advance(size_t /*done*/, size_t /*total*/) override { send({{{"event", "advance"}}}); }
  void on_note(std::string_view text) override { send({{{"event", "note"}, {"text", text}}}); }

  Channel& channel_;
  int64_t id_;
};

// The runtime calls an observer on the thread of the run.
thread_local Request* current_request = nullptr;

void forward_observation(int64_t slot, const Shape& shape, std::span<const float> values) {
  current_request->send({{{"event", "observed"}, {"slot", slot}},
                         {Tensor::view(DType::float32, shape, std::as_bytes(values), nullptr)}});
}

class Server {
 public:
  Server(int output, Path cache, Path job)
      : channel_(STDIN_FILENO, output), cache_(std::move(cache)), job_(std::move(job)) {}

  [[noreturn]] void run() {
    const std::string ready = fmt::format("\n{}ready\n", greeting_mark);
    channel_.write(std::as_bytes(std::span(ready)));
    channel_.start_heartbeat();
    for (;;) take(channel_.receive([&](Channel::Seconds silence) { check(silence); }));
  }

 private:
  void check(Channel::Seconds silence) {
    if (silence > longest_silence_) fail("nothing came from Planish for {:g} s", longest_silence_.count());
    if (watchdog_.longest() > timeout_) {
      fail("the runtime hangs: one load or run has taken {:g} s, which is the device's --timeout",
           timeout_.count());
    }
  }

  // What has no answer is done here, in order. Each request gets a thread.
  void take(Message message) {
    const Json& head = message.head;
    const std::string verb = head.at("do");
    if (verb == "configure") {
      timeout_ = Channel::Seconds(head.at("timeout").get<double>());
      longest_silence_ = Channel::Seconds(head.at("longest_silence").get<double>());
      store_.emplace(cache_, job_, head.at("cache_bytes")).trim();
      return;
    }
    if (verb == "put")
      return store_.value().append(head.at("digest"), message.tensors.at(0).bytes(), head.at("last"));
    const std::scoped_lock lock(mutex_);
    if (verb == "cancel") {
      if (const auto found = requests_.find(head.at("id")); found != requests_.end()) found->second->cancel();
    } else {
      requests_[head.at("id")] = std::make_shared<Request>(channel_, head.at("id"));
      std::thread(&Server::answer, this, requests_[head.at("id")], std::move(message)).detach();
    }
  }

  void answer(const std::shared_ptr<Request>& request, const Message& message) {
    current_request = request.get();
    Message reply;
    // Planish may have more processors than this machine, and each run takes memory.
    free_processors_.acquire();
    try {
      reply = perform(*request, message);
    } catch (const Cancelled&) {
      reply.head["cancelled"] = true;
    } catch (const std::bad_alloc&) {
      reply.head["error"] = "the device is out of memory";
    } catch (const std::exception& error) {
      reply.head["error"] = error.what();
      reply.head["is_usage"] = dynamic_cast<const UsageError*>(&error) != nullptr;
    }
    free_processors_.release();
    try {
      request->send(std::move(reply));
    } catch (const Closed&) {
      return;
    }
    const std::scoped_lock lock(mutex_);
    requests_.erase(message.head.at("id").get<int64_t>());
  }

  Message perform(Request& request, const Message& message) {
    const Json& head = message.head;
    const std::string verb = head.at("do");
    if (verb == "describe") return {{{"machine", this_machine()}}};
    if (verb == "open") return open(head, request);
    if (verb == "claim") return claim(head);
    if (verb == "load") return load(head);
    if (verb == "compile") return compile(head, request);
    if (verb == "measure")
      return {
          {{"measurement", runtimes_.at(head.at("runtime"))
                               ->measure(std::get<ModelFile>(artifact(head)), head.at("options"), request)}}};
    if (verb == "drop") return drop(head.at("session"));
    if (verb == "run") return {.tensors = session(head.at("session"))->run(message.tensors)};
    if (verb == "layers")
      return {{{"layers", session(head.at("session"))->layer_times(head.at("warmup_runs"))}}};
    if (verb != "time") fail("the agent cannot '{}'", verb);
    std::vector<std::shared_ptr<Session>> owners;
    std::vector<Session*> timed;
    for (const int64_t id : head.at("sessions")) timed.push_back(owners.emplace_back(session(id)).get());
    return {{{"latencies", time_sessions(timed, message.tensors, head.at("options"), request)}}};
  }

  Message open(const Json& head, Progress& progress) {
    if (!lock_) lock_.emplace(head.at("holder"), progress);
    RuntimeSettings settings = head.at("settings");
    TrtexecSettings& trtexec = settings.trtexec;
    std::vector paths{&settings.library, &settings.provider_library, &settings.litert_library, &trtexec.path,
                      &trtexec.python,   &trtexec.timing_caches};
    for (std::string& plugin : trtexec.plugins) paths.push_back(&plugin);
    for (std::string* path : paths) {
      if (const char* home = std::getenv("HOME"); home && path->starts_with("~/")) path->replace(0, 1, home);
    }
    if (trtexec.timing_caches.empty()) trtexec.timing_caches = cache_.parent_path() / "timing-caches";
    auto& runtime = runtimes_[head.at("runtime")];
    runtime = watchdog_.watch([&] { return open_runtime(head.at("runtime").get<std::string>(), settings); });
    return {{{"version", runtime->version()},
             {"provider", runtime->provider()},
             {"compute_capability", runtime->compute_capability()}}};
  }

  Message claim(const Json& head) {
    std::vector<std::string> missing;
    size_t bytes = 0;
    for (const auto& [digest, size] : head.at("sizes").items()) {
      if (store_.value().claim(digest)) continue;
      missing.push_back(digest);
      bytes += size.get<size_t>();
    }
    store_.value().make_room(bytes);
    return {{{"missing", missing}}};
  }

  Artifact artifact(const Json& head) {
    const Store& store = store_.value();
    if (head.contains("proto")) {
      ModelImage image{.proto = read_file(store.path(head["proto"])), .label = head.at("label")};
      for (const Json& weight : head.at("weights"))
        image.weights.emplace_back(weight.at("name"),
                                   store.tensor(weight.at("digest"), weight.at("dtype"), weight.at("shape")));
      return image;
    }
    const Path folder = job_ / fmt::format("model-{}", head.at("id").get<int64_t>());
    for (const auto& [name, digest] : head.at("files").get<KeyValues>()) {
      std::filesystem::create_directories((folder / name).parent_path());
      std::filesystem::create_hard_link(store.path(digest), folder / name);
    }
    // The path is absolute where Planish runs on this machine too.
    return ModelFile{.path = folder / head.at("path").get<std::string>(), .label = head.at("label")};
  }

  Message load(const Json& head) {
    const Artifact model = artifact(head);
    if (head.at("uploaded")) store_.value().trim();
    SessionOptions options = head.at("options");
    if (head.at("observed")) options.observer = forward_observation;
    const auto loaded = std::make_shared<WatchedSession>(
        watchdog_.watch([&] { return runtimes_.at(head.at("runtime"))->load(model, options); }), watchdog_);
    const std::scoped_lock lock(mutex_);
    sessions_[head.at("id")] = loaded;
    return {{{"signature", loaded->signature()}, {"loading", loaded->loading}}};
  }

  // The engine stays in the store, so that it need not come back to be run.
  Message compile(const Json& head, Progress& progress) {
    Compiled compiled = runtimes_.at(head.at("runtime"))
                            ->compile(std::get<ModelFile>(artifact(head)), head.at("options"), progress);
    const std::string digest = Hasher().add(compiled.bytes.bytes()).digest().hex();
    const Store& store = store_.value();
    if (head.at("keep") && !std::filesystem::exists(store.path(digest)))
      store.append(digest, compiled.bytes.bytes(), true);
    store.trim();
    return {{{"digest", digest}, {"command", compiled.command}, {"seconds", compiled.seconds}},
            {std::move(compiled.bytes)}};
  }

  Message drop(int64_t id) {
    std::unique_lock lock(mutex_);
    auto entry = sessions_.extract(id);
    lock.unlock();
    watchdog_.watch([&] { entry = {}; });
    return {};
  }

  std::shared_ptr<Session> session(int64_t id) {
    const std::scoped_lock lock(mutex_);
    return sessions_.at(id);
  }

  Channel channel_;
  Path cache_;
  Path job_;
  Channel::Seconds timeout_{60};
  Channel::Seconds longest_silence_{60};
  Watchdog watchdog_;
  std::counting_semaphore<> free_processors_{static_cast<ptrdiff_t>(worker_count())};
  std::optional<Store> store_;
  std::optional<MachineLock> lock_;
  std::map<std::string, std::unique_ptr<Runtime>> runtimes_;
  std::mutex mutex_;
  /// A session has the id of the request that loaded it.
  std::map<int64_t, std::shared_ptr<Session>> sessions_;
  std::map<int64_t, std::shared_ptr<Request>> requests_;
};

}  // namespace

void say_last_words(std::string_view text) {
  std::fputs(fmt::format("\n{}{}\n", last_words_mark, text).c_str(), stderr);
}

void serve(int output, const Path& cache, const Path& job) {
  Server server(output, cache, job);
  try {
    server.run();
  } catch (const Closed&) {
    ::_exit(0);
  } catch (const std::exception& error) {
    say_last_words(error.what());
    ::_exit(1);
  }
}

}  // namespace planish
