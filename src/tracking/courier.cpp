#include "tracking/courier.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/file_lock.h"
#include "base/installation.h"
#include "base/transfers.h"
#include "http/crypto.h"
#include "tracking/fields.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr int record_version = 1;
constexpr std::chrono::seconds pause_after_failure(20);
// The user's job waits this long, at most, for a server that takes a request and says nothing.
constexpr double timeout_seconds = 20;

Path file_of(const Path& record) { return Path(record).replace_extension(".file"); }

}  // namespace

Courier::Courier(std::optional<http::Address> hub) : backend_(open_backend(hub, timeout_seconds)) {
  if (hub) outbox_ = home_folder() / "outbox" / sha256(hub->url).substr(0, 16);
}

std::string Courier::server_id(const std::string& run) const {
  const Path file = outbox_ / "ids" / run;
  return !outbox_.empty() && is_hex(run, 32) && fs::exists(file) ? read_file(file) : run;
}

std::string Courier::project_id(const std::string& name) {
  for (int attempt = 0; !projects_.contains(name); ++attempt) {
    try {
      projects_[name] = attempt == 1
                            ? backend_->call("experiments/create", {{"name", name}}).at("experiment_id")
                            : backend_->call("experiments/get-by-name", {{"experiment_name", name}})
                                  .at("experiment")
                                  .at("experiment_id");
    } catch (const http::Refusal& refusal) {
      // Another process may make it at the same moment.
      if (attempt > 1 || refusal.code != (attempt == 0 ? http::missing : http::taken).code) throw;
    }
  }
  return projects_[name];
}

void Courier::create(const Json& record, bool may_repeat) {
  const std::string own = record.at("run");
  Json request = record.at("create");
  request["experiment_id"] = project_id(record.at("project"));
  for (Json& tag : request["tags"]) {
    if (tag["key"] == parent_tag) tag["value"] = server_id(tag["value"]);
  }
  std::vector<Json> made;
  if (may_repeat) {
    made = backend_->search("runs/search",
                            {{"experiment_ids", {request["experiment_id"]}},
                             {"run_view_type", "ALL"},
                             {"filter", fmt::format("tags.`{}` = '{}'", id_tag, own)}},
                            "runs", 1);
  }
  const std::string id =
      (made.empty() ? backend_->call("runs/create", request).at("run") : made[0]).at("info").at("run_id");
  if (id != own) write_file(outbox_ / "ids" / own, id);
}

void Courier::deliver(const Json& record, const Path& file, bool may_repeat, Progress& progress) {
  if (record.contains("create")) return create(record, may_repeat);
  const std::string run = server_id(record.at("run"));
  if (record.contains("artifact")) {
    const InputFile contents(file);
    const std::string address =
        fmt::format("{}/{}", backend_->artifacts_of(run), record["artifact"].get<std::string>());
    // A small one is not worth a bar.
    Progress silent;
    const bool is_large = contents.size() > size_t{1} << 20;
    if (is_large) progress.begin("Recording artifacts", contents.size());
    return backend_->upload(address, contents, is_large ? progress : silent);
  }
  Json request = record.at("request");
  request["run_id"] = run;
  backend_->call(record.at("endpoint"), request);
}

bool Courier::attempt(const std::function<void()>& call, Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  std::string why;
  try {
    call();
    return true;
  } catch (const http::Unreachable& error) {
    why = error.what();
  } catch (const http::Refusal& refusal) {
    // A new key mends these.
    if (refusal.status != http::unauthenticated.status && refusal.status != http::forbidden.status) throw;
    why = refusal.what();
  }
  // A server that hangs costs the job a twentieth of its time at most.
  const auto now = std::chrono::steady_clock::now();
  next_attempt_ = now + pause_after_failure + 20 * (now - start);
  if (!std::exchange(has_told_, true))
    progress.note(
        fmt::format("{}; records wait on disk, and go with later ones or with `planish runs sync`", why));
  return false;
}

std::vector<Path> Courier::waiting() const {
  std::vector<Path> records;
  std::error_code none;
  for (const auto& entry : fs::directory_iterator(outbox_, none)) {
    if (entry.path().extension() == ".json") records.push_back(entry);
  }
  std::ranges::sort(records);
  return records;
}

void Courier::keep(const Json& record, const Path& file) const {
  make_private_folder(outbox_);
  const Path copy = outbox_ / ("." + random_id());
  if (!file.empty()) copy_atomically(file, copy);
  // A counter gives the order, since clocks are set back and differ between machines.
  const FileLock numbering(outbox_ / "numbering.lock", FileLock::Mode::alone);
  const Path counter = outbox_ / "counter";
  const uint64_t number = fs::exists(counter) ? std::stoull(read_file(counter)) + 1 : 0;
  write_file(counter, std::to_string(number));
  const Path path = outbox_ / fmt::format("{:016}.json", number);
  if (!file.empty()) fs::rename(copy, file_of(path));
  Json stored{{"format", "planish-record"}, {"version", record_version}};
  stored.update(record);
  write_file(path, stored.dump());
}

size_t Courier::flush(FileLock::Mode turn, Progress& progress) {
  if (waiting().empty()) return 0;
  const FileLock sending(outbox_ / "sending.lock", turn);
  const std::vector<Path> records = waiting();
  if (!sending.is_held()) return records.size();
  for (const Path& path : records) {
    try {
      const Json record = Json::parse(read_file(path), nullptr, false);
      if (!record.is_object() || record.value("version", 0) != record_version)
        http::refuse(http::invalid, "it is damaged, or of a later Planish");
      if (!attempt([&] { deliver(record, file_of(path), true, progress); }, progress))
        return waiting().size();
      fs::remove(path);
      fs::remove(file_of(path));
    } catch (const http::Refusal& refusal) {
      const Path aside = Path(path).replace_extension(".refused");
      fs::rename(path, aside);
      progress.note(fmt::format("a waiting record was refused, and is kept as '{}': {}", aside.string(),
                                refusal.what()));
    }
  }
  next_attempt_ = {};
  return 0;
}

void Courier::send(const Json& record, const Path& file, Progress& progress) {
  if (outbox_.empty()) return deliver(record, file, false, progress);
  if (is_cut_off() || flush(FileLock::Mode::alone_or_not_at_all, progress) > 0 ||
      !attempt([&] { deliver(record, file, false, progress); }, progress))
    keep(record, file);
}

}  // namespace planish
