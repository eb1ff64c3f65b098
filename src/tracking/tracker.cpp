#include "tracking/tracker.h"

#include <unistd.h>

#include <condition_variable>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>
#include <utility>

#include "base/installation.h"
#include "http/crypto.h"
#include "tracking/database.h"
#include "tracking/fields.h"
#include "tracking/liveness.h"

namespace planish {
namespace {

// Names of files and layers need not be UTF-8.
Json valid_text(const std::string& text) { return Json::parse(to_text(text)); }

// What the server would refuse is refused now, and not when a waiting record is sent.
Json pairs_json(std::span<const Pairs::value_type> pairs, size_t longest) {
  Json list = Json::array();
  for (const auto& [key, value] : pairs) {
    list.push_back({{"key", valid_text(key)}, {"value", valid_text(value)}});
    key_field(list.back());
    try {
      text_field(list.back(), "value", longest);
    } catch (const http::Refusal& refusal) {
      fail<UsageError>("cannot log '{}': {}", key, refusal.what());
    }
  }
  return list;
}

template <typename T>
std::span<const T> take_some(std::span<const T>& rest, size_t most) {
  const auto some = rest.first(std::min(most, rest.size()));
  rest = rest.subspan(some.size());
  return some;
}

}  // namespace

struct Tracker::OfProcess {
  explicit OfProcess(const std::optional<http::Address>& hub) : courier(hub) {}

  // With a connection of its own, so that a server that hangs holds nobody else up.
  void beat(const std::optional<http::Address>& hub, const std::stop_token& stop) {
    std::optional<Courier> apart;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    while (!never.wait_for(lock, stop, heartbeat_interval, [&] { return stop.stop_requested(); })) {
      const std::set<std::string> runs = open_runs;
      lock.unlock();
      for (const std::string& run : runs) {
        try {
          Progress silent;
          if (!apart) apart.emplace(hub);
          if (apart->flush(silent) > 0) break;
          apart->backend().call(
              "runs/set-tag",
              {{"run_id", apart->server_id(run)}, {"key", process_tag}, {"value", this_process()}});
        } catch (const http::Refusal&) {
          continue;
        } catch (const std::exception&) {
          break;
        }
      }
      lock.lock();
    }
  }

  pid_t id = ::getpid();
  std::mutex mutex;
  Courier courier;
  std::set<std::string> open_runs;
  std::jthread heart;
};

Tracker::Tracker(std::optional<http::Address> hub)
    : hub_(std::move(hub)), url_(hub_ ? hub_->url : ""), own_(std::make_unique<OfProcess>(hub_)) {}

Tracker::~Tracker() {
  if (own_->id != ::getpid()) std::ignore = own_.release();
}

Tracker::OfProcess& Tracker::own() {
  if (own_->id != ::getpid()) std::ignore = std::exchange(own_, std::make_unique<OfProcess>(hub_)).release();
  return *own_;
}

void Tracker::send(const Json& record, Progress& progress, const Path& file) {
  const std::scoped_lock lock(own().mutex);
  own_->courier.send(record, file, progress);
}

std::string Tracker::project_id(const std::string& name, Progress& progress) {
  const std::scoped_lock lock(own().mutex);
  std::string id;
  if (!own_->courier.is_cut_off())
    own_->courier.attempt([&] { id = own_->courier.project_id(name); }, progress);
  return id;
}

std::string Tracker::start(const NewRun& run, Progress& progress) {
  const std::string id = random_id();
  Pairs tags{{id_tag, id},
             {type_tag, run.type},
             {process_tag, this_process()},
             {"mlflow.user", user_name()},
             {"planish.version", std::string(version())}};
  if (!run.parent.empty()) tags.emplace_back(parent_tag, run.parent);
  tags.insert(tags.end(), run.tags.begin(), run.tags.end());
  const Json request{{"run_name", valid_text(run.name.empty() ? run.type : run.name)},
                     {"user_id", user_name()},
                     {"start_time", now_ms()},
                     {"tags", pairs_json(tags, longest_tag)}};
  send({{"run", id}, {"project", valid_text(run.project)}, {"create", request}}, progress);
  const std::scoped_lock lock(own().mutex);
  if (!own_->heart.joinable())
    own_->heart = std::jthread(std::bind_front(&OfProcess::beat, own_.get(), hub_));
  return *own_->open_runs.insert(own_->courier.server_id(id)).first;
}

void Tracker::log(const std::string& run, const Batch& batch, Progress& progress) {
  std::span params(batch.params);
  std::span tags(batch.tags);
  std::span metrics(batch.metrics);
  // Of two values at one step, the later counts, so no two calls share a time.
  const int64_t time = last_time_ = std::max(now_ms(), last_time_ + 1);
  std::vector<Json> requests;
  while (!params.empty() || !tags.empty() || !metrics.empty()) {
    Json request{{"params", pairs_json(take_some(params, most_pairs_a_batch), longest_param)},
                 {"tags", pairs_json(take_some(tags, most_pairs_a_batch), longest_tag)}};
    for (const Point& point : take_some(metrics, most_points_a_batch - 2 * most_pairs_a_batch)) {
      request["metrics"].push_back({{"key", point.key},
                                    {"value", metric_value(point.value)},
                                    {"timestamp", time},
                                    {"step", point.step}});
      key_field(request["metrics"].back());
    }
    requests.push_back(std::move(request));
  }
  for (Json& request : requests)
    send({{"run", run}, {"endpoint", "runs/log-batch"}, {"request", std::move(request)}}, progress);
}

void Tracker::log_artifact(const std::string& run, const Path& file, const std::string& path,
                           Progress& progress) {
  require_artifact_path(path);
  send({{"run", run}, {"artifact", path}}, progress, InputFile(file).path());
}

void Tracker::log_text(const std::string& run, std::string_view text, const std::string& path,
                       Progress& progress) {
  const TemporaryFolder folder;
  write_file(folder.path() / "text", text);
  log_artifact(run, folder.path() / "text", path, progress);
}

void Tracker::end(const std::string& run, std::string_view status, Progress& progress) {
  Json request{{"status", status}};
  if (status != "SCHEDULED") request["end_time"] = now_ms();
  const std::scoped_lock lock(own().mutex);
  own_->open_runs.erase(run);
  own_->courier.send({{"run", run}, {"endpoint", "runs/update"}, {"request", request}}, {}, progress);
}

size_t Tracker::flush(Progress& progress) {
  const std::scoped_lock lock(own().mutex);
  return own_->courier.flush(progress);
}

void Tracker::use_backend(const std::function<void(Backend&)>& work) {
  const std::scoped_lock lock(own().mutex);
  work(own_->courier.backend());
}

std::string Tracker::server_id(const std::string& run) {
  const std::scoped_lock lock(own().mutex);
  return own_->courier.server_id(run);
}

}  // namespace planish
