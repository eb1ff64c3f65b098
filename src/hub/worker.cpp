#include "hub/worker.h"

#include <condition_variable>
#include <utility>

#include "base/cache.h"
#include "base/installation.h"
#include "base/transfers.h"
#include "device/queue/client.h"
#include "http/crypto.h"
#include "hub/execution.h"
#include "tracking/backend.h"

namespace planish {
namespace {

namespace fs = std::filesystem;
using Steady = std::chrono::steady_clock;

constexpr size_t cached_bytes = size_t{4} << 30;

/// Gathers notes for the job's log. Cancelling it ends the connection to the device too.
class JobProgress final : public Progress {
 public:
  std::string take_log() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(log_, "");
  }

 private:
  void on_note(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    log_ += fmt::format("{}\n", text);
  }

  std::mutex mutex_;
  std::string log_;
};

class Worker {
 public:
  Worker(DeviceSettings settings, std::string board, Progress& progress)
      : settings_(std::move(settings)), board_(std::move(board)), progress_(progress), hub_(progress) {
    if (settings_.scheme() == "hub")
      fail<UsageError>("a worker needs a device that it reaches by itself, not a queued one");
    if (board_.empty()) board_ = hub_.call("whoami", Json::object()).at("board");
    const auto device = open_agent(settings_, progress);
    if (board_.empty()) board_ = settings_.name;
    const Json description = describe_board(*device);
    const Json& runtimes = description["runtimes"];
    if (std::ranges::all_of(runtimes, [](const Json& facts) { return facts.contains("error"); }))
      fail("{}", runtimes.front()["error"].get<std::string>());
    lease_ = std::chrono::duration<double>(
        hub_.call("worker/enrol", {{"board", board_}, {"description", description}})
            .at("lease_seconds")
            .get<double>());
    // A worker that is paused frees the device by the time that another gets its job.
    settings_.longest_silence = std::max(lease_.count(), 3.0);
    make_private_folder(folder_);
    fs::create_directories(folder_ / "files");
    progress.note(fmt::format("taking the jobs of board '{}' from {}", board_, hub_.url()));
  }

  [[noreturn]] void run() {
    for (;;) {
      if (is_device_down_) wait_for_device();
      try {
        const Json job = hub_.call("worker/claim", {{"board", board_}});
        if (job.contains("lease")) {
          take(job);
        } else {
          device_.reset();
        }
      } catch (const http::Unreachable&) {
        device_.reset();
      }
    }
  }

 private:
  void wait_for_device() {
    for (std::string told; is_device_down_;) {
      for (int tick = 0; tick < 30; ++tick) {
        progress_.throw_if_cancelled();
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
      try {
        open_agent(settings_, progress_);
        is_device_down_ = false;
      } catch (const Error& error) {
        if (std::exchange(told, error.what()) != error.what())
          progress_.note("taking no jobs for now: " + told);
      }
    }
  }

  // Stops the job if it is cancelled or out of time, if the lease is lost, or if this worker is to end.
  void keep_lease(const std::stop_token& stop, const Json& job) {
    const auto interval = std::min(lease_ / 4, std::chrono::duration<double>(1));
    http::Client client(*logged_in_hub(), lease_.count() / 4);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    for (auto renewed = Steady::now();
         !never.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); });) {
      try {
        const auto asked = Steady::now();
        const Json request{{"id", job["id"]}, {"lease", job["lease"]}, {"log", job_progress_->take_log()}};
        if (progress_.is_cancelled() ||
            Json::parse(client.post("/api/planish/worker/renew", to_text(request))).at("stop") == true)
          break;
        renewed = asked;
      } catch (const http::Unreachable&) {
        if (Steady::now() - renewed > lease_) break;
      } catch (const std::exception&) {
        break;
      }
    }
    if (!stop.stop_requested()) job_progress_->cancel();
  }

  Json perform(const Json& job) {
    const JobRequest request = parse_request(job.at("request"));
    const TemporaryFolder folder(folder_, "job-");
    QuietProgress transfer(*job_progress_);
    const auto fetch = [&](const std::string& digest) {
      if (!is_hex(digest, 64)) fail("'{}' is not a file of the job", digest);
      const Path cached = folder_ / "files" / (digest + ".cached");
      // With a link of its own, the job keeps what another worker trims from the cache.
      Path own = folder.path() / digest;
      std::error_code absent;
      fs::create_hard_link(cached, own, absent);
      if (!fs::exists(own)) hub_.download(job["id"], digest, digest, job["lease"], own, transfer);
      fs::create_hard_link(own, cached, absent);
      fs::last_write_time(own, fs::file_time_type::clock::now());
      return own;
    };
    is_device_down_ = !device_;
    if (!device_) device_ = open_agent(settings_, *job_progress_);
    is_device_down_ = false;
    JobOutcome outcome =
        execute(request, {*device_, folder.path(), fetch, folder_ / "engines"}, *job_progress_);
    for (const std::string& name : outcome.outputs) {
      const MappedFile file(folder.path() / name);
      hub_.upload(job["id"], name, {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()},
                  job["lease"], transfer);
    }
    return std::move(outcome.result);
  }

  void take(const Json& job) {
    progress_.note(fmt::format("job {} of {}: {}", job.at("id").get<std::string>(),
                               job.at("owner").get<std::string>(), job.at("label").dump()));
    Json ending{{"id", job["id"]}, {"lease", job["lease"]}};
    {
      const std::jthread keeper([&](const std::stop_token& stop) { keep_lease(stop, job); });
      try {
        ending["result"] = perform(job);
      } catch (const Cancelled&) {
        device_.reset();
      } catch (const std::exception& error) {
        device_.reset();
        if (is_device_down_) job_progress_->note(error.what());
        // Neither is the job's fault.
        if (!job_progress_->is_cancelled() && !is_device_down_)
          ending["result"] = {{"error", std::string(error.what()).substr(0, 4000)}};
      }
    }
    ending["log"] = job_progress_->take_log();
    if (job_progress_->is_cancelled()) {
      device_.reset();
      job_progress_ = std::make_unique<JobProgress>();
    }
    finish(ending);
    trim_cache(folder_ / "files", cached_bytes);
  }

  void finish(const Json& ending) {
    try {
      if (progress_.is_cancelled())
        return void(http::Client(*logged_in_hub(), 2).post("/api/planish/worker/finish", to_text(ending)));
      hub_.call("worker/finish", ending);
    } catch (const http::Refusal& refusal) {
      progress_.note(refusal.what());
    }
  }

  DeviceSettings settings_;
  std::string board_;
  Progress& progress_;
  QueueClient hub_;
  Path folder_ = home_folder() / "worker";
  std::chrono::duration<double> lease_{};
  std::unique_ptr<JobProgress> job_progress_ = std::make_unique<JobProgress>();
  /// Open for as long as one job follows another.
  std::unique_ptr<Device> device_;
  bool is_device_down_ = false;
};

}  // namespace

void work(const std::string& device, std::string board, Progress& progress) {
  try {
    Worker(find_device(device), std::move(board), progress).run();
  } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): that is how a worker ends
  }
}

}  // namespace planish
