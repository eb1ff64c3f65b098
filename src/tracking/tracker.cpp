#include "tracking/tracker.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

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

Tracker::Tracker(std::optional<http::Address> hub)
    : url_(hub ? hub->url : ""), courier_(std::move(hub)), owner_(::getpid()) {}

Tracker::~Tracker() {
  // A forked child has no such thread to wait for.
  if (owner_ != ::getpid()) std::ignore = heart_.release();
}

void Tracker::send(const Json& record, Progress& progress, const Path& file) {
  const std::scoped_lock lock(mutex_);
  courier_.send(record, file, progress);
}

std::string Tracker::project_id(const std::string& name, Progress& progress) {
  const std::scoped_lock lock(mutex_);
  try {
    return courier_.is_cut_off() ? "" : courier_.project_id(name);
  } catch (const http::Unreachable& error) {
    courier_.cut_off(error, progress);
    return "";
  }
}

std::string Tracker::start(const NewRun& run, Progress& progress) {
  const std::string own = random_id();
  Pairs tags{{id_tag, own},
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
  send({{"run", own}, {"project", valid_text(run.project)}, {"create", request}}, progress);
  const std::scoped_lock lock(mutex_);
  if (!heart_) heart_ = std::make_unique<std::jthread>(std::bind_front(&Tracker::beat, this));
  return *open_runs_.insert(courier_.server_id(own)).first;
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
  const std::scoped_lock lock(mutex_);
  open_runs_.erase(run);
  courier_.send({{"run", run}, {"endpoint", "runs/update"}, {"request", request}}, {}, progress);
}

size_t Tracker::flush(Progress& progress) {
  const std::scoped_lock lock(mutex_);
  return courier_.flush(progress);
}

void Tracker::use_backend(const std::function<void(Backend&)>& work) {
  const std::scoped_lock lock(mutex_);
  work(courier_.backend());
}

std::string Tracker::server_id(const std::string& run) {
  const std::scoped_lock lock(mutex_);
  return courier_.server_id(run);
}

void Tracker::beat(const std::stop_token& stop) {
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, heartbeat_interval, [&] { return stop.stop_requested(); })) {
    Progress silent;
    try {
      if (courier_.flush(silent) > 0) continue;
      for (const std::string& run : open_runs_)
        courier_.backend().call(
            "runs/set-tag",
            {{"run_id", courier_.server_id(run)}, {"key", process_tag}, {"value", this_process()}});
    } catch (
        const std::exception&) {  // NOLINT(bugprone-empty-catch): the next record meets the same, and tells
    }
  }
}

}  // namespace planish
