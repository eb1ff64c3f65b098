#include "hub/queue.h"

#include "device/queue/request.h"
#include "http/crypto.h"
#include "hub/job_rows.h"
#include "tracking/fields.h"

namespace planish {
namespace {

using http::invalid;
using http::refuse;

constexpr int64_t most_attempts = 3;
constexpr int64_t most_open_jobs_a_user = 100;
constexpr double longest_time_limit = 6 * 3600;
constexpr int64_t hour_ms = 3'600'000;

std::string id_of(const Json& request) { return std::string(text_field(request, "id", longest_key)); }

std::string board_of(const Json& request, const Caller& caller) {
  std::string board(text_field(request, "board", longest_key));
  require_plain_name(board, "board");
  if (!caller.board.empty() && board != caller.board)
    refuse(http::forbidden, "this key is for board '{}'", caller.board);
  return board;
}

// A user's key will do for a board that has no key of its own, and is nobody else's.
void require_keeper(Sql& sql, const std::string& board, const Caller& caller) {
  if (caller.board == board) return;
  const auto other = sql.text(
      "SELECT name FROM keys WHERE board = ?1 OR (name != ?2 AND name = (SELECT keeper FROM boards WHERE "
      "name = ?1))",
      board, caller.name);
  if (other)
    refuse(http::forbidden, "board '{}' is served with the key '{}'; --board names another", board, *other);
}

std::vector<int64_t> rows_of(Sql& sql, std::string_view query, int64_t cell) {
  std::vector<int64_t> ids;
  for (Rows rows = sql.query(query, cell); rows.next();) ids.push_back(rows.integer(0));
  return ids;
}

std::vector<std::string> absent_files(RunStore& store, Sql& sql, int64_t job) {
  std::vector<std::string> absent;
  for (Rows rows = sql.query("SELECT digest FROM job_files WHERE job = ?", job); rows.next();) {
    if (!std::filesystem::exists(store.path_of(rows.text(0)))) absent.emplace_back(rows.text(0));
  }
  return absent;
}

void take_back(Sql& sql, int64_t job, std::string_view why) {
  if (sql.integer("SELECT stopping FROM jobs WHERE id = ?", job) != 0)
    return end_job(sql, job, "cancelled", Json::object());
  if (sql.integer("SELECT attempts FROM jobs WHERE id = ?", job) >= most_attempts)
    return end_job(sql, job, "failed",
                   {{"error", fmt::format("its worker fell silent {} times", most_attempts)}});
  drop_outputs(sql, job);
  append_log(sql, job, fmt::format("the worker {}, so the job waits for another turn\n", why));
  sql.run("UPDATE jobs SET state = 'queued', lease = NULL WHERE id = ?", job);
}

}  // namespace

Queue::Queue(RunStore& store, double lease_seconds)
    : store_(store), lease_ms_(static_cast<int64_t>(1000 * lease_seconds)) {
  // No worker could renew while the hub was down.
  change([&](Sql& sql) {
    sql.run("UPDATE jobs SET expires = ? WHERE state = 'running'", now_ms() + lease_ms_);
  });
}

void Queue::change(const Database::Work& work) {
  store_.database().write(work);
  const std::scoped_lock lock(mutex_);
  ++changes_;
  changed_.notify_all();
}

void Queue::wait_for(const std::function<bool(Sql&)>& is_ready) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  std::unique_lock lock(mutex_);
  for (bool is_over = false; !is_over;) {
    const uint64_t seen = changes_;
    lock.unlock();
    store_.database().read([&](Sql& sql) { is_over = is_ready(sql); });
    lock.lock();
    is_over = is_over || !changed_.wait_until(lock, end, [&] { return changes_ != seen; });
  }
}

void Queue::see_worker(const std::string& board) {
  const std::scoped_lock lock(mutex_);
  workers_seen_[board] = now_ms();
}

Json Queue::answer(std::string_view endpoint, const Json& request, const Caller& caller) {
  static const std::map<std::string_view, Json (Queue::*)(const Json&, const Caller&)> endpoints{
      {"jobs/submit", &Queue::submit}, {"jobs/ready", &Queue::ready},     {"jobs/wait", &Queue::wait},
      {"jobs/cancel", &Queue::cancel}, {"jobs/release", &Queue::release}, {"jobs/list", &Queue::list},
      {"boards/list", &Queue::boards}, {"worker/enrol", &Queue::enrol},   {"worker/claim", &Queue::claim},
      {"worker/renew", &Queue::renew}, {"worker/finish", &Queue::finish}};
  if (!caller.board.empty() && !endpoint.starts_with("worker/"))
    refuse(http::forbidden, "a worker's key reaches only its own jobs");
  const auto found = endpoints.find(endpoint);
  if (found == endpoints.end()) refuse(http::no_endpoint, "the hub has no '{}'", endpoint);
  return (this->*found->second)(request, caller);
}

Json Queue::submit(const Json& request, const Caller& caller) {
  const std::string id = id_of(request);
  const std::string board = board_of(request, caller);
  const JobRequest wanted = parse_request(request.at("request"));
  const double time_limit = real_field(request, "time_limit");
  if (!is_hex(id, 32)) refuse(invalid, "a job's id is 32 hexadecimal digits");
  if (!(time_limit >= 1 && time_limit <= longest_time_limit))
    refuse(invalid, "a job's time limit must be 1 to {} seconds", longest_time_limit);
  Json reply;
  change([&](Sql& sql) {
    if (!sql.integer("SELECT 1 FROM boards WHERE name = ?", board))
      refuse(http::missing, "there is no board '{}'", board);
    if (!sql.integer("SELECT 1 FROM jobs WHERE uuid = ?", id)) {
      if (sql.integer("SELECT count(*) FROM jobs WHERE state IN ('uploading', 'queued') AND owner = ?",
                      caller.name) >= most_open_jobs_a_user)
        refuse(invalid, "you have {} jobs waiting, which is the limit", most_open_jobs_a_user);
      const int64_t job = *sql.integer(
          "INSERT INTO jobs (uuid, board, owner, label, request, run, state, time_limit, created) VALUES (?, "
          "?, ?, substr(?, 1, 200), ?, ?, 'uploading', ?, ?) RETURNING id",
          id, board, caller.name,
          fmt::format("{} {}", wanted.is_benchmark ? "benchmark" : wanted.kind, wanted.models[0].label),
          to_json(wanted).dump(), text_field(request, "run", longest_key, ""), time_limit, now_ms());
      for (const auto& [digest, size] : request.at("files").items()) {
        if (!is_hex(digest, 64)) refuse(invalid, "a job's file goes by its SHA-256");
        sql.run("INSERT INTO job_files VALUES (?1, ?2, ?2, ?3)", job, digest, size.get<int64_t>());
      }
    }
    reply["missing"] = absent_files(store_, sql, own_job(sql, id, caller));
  });
  return reply;
}

Json Queue::ready(const Json& request, const Caller& caller) {
  change([&](Sql& sql) {
    const int64_t job = own_job(sql, id_of(request), caller);
    if (state_of(sql, job) != "uploading") return;
    if (!absent_files(store_, sql, job).empty()) refuse(invalid, "not all of the job's files have arrived");
    sql.run("UPDATE jobs SET state = 'queued' WHERE id = ?", job);
  });
  return Json::object();
}

Json Queue::wait(const Json& request, const Caller& /*caller*/) {
  Json job;
  wait_for([&](Sql& sql) {
    job = describe_job(sql, find_job(sql, id_of(request)), true);
    return !job["ended"].is_null();
  });
  return job;
}

// A running job keeps its board until the worker has stopped.
Json Queue::cancel(const Json& request, const Caller& caller) {
  Json reply;
  change([&](Sql& sql) {
    const int64_t job = own_job(sql, id_of(request), caller);
    const std::string state = state_of(sql, job);
    if (state == "running") sql.run("UPDATE jobs SET stopping = 1 WHERE id = ?", job);
    if (state == "uploading" || state == "queued") end_job(sql, job, "cancelled", Json::object());
    reply = describe_job(sql, job, false);
  });
  return reply;
}

// Samples and their outputs are large, and no other job has a use for them.
Json Queue::release(const Json& request, const Caller& caller) {
  change([&](Sql& sql) {
    sql.run(
        "DELETE FROM job_files WHERE job = ?1 AND name IN ('outputs', (SELECT request ->> 'feeds' FROM jobs "
        "WHERE id = ?1 AND ended IS NOT NULL))",
        own_job(sql, id_of(request), caller));
  });
  store_.sweep();
  return Json::object();
}

Json Queue::list(const Json& /*request*/, const Caller& /*caller*/) {
  Json jobs = Json::array();
  store_.database().read([&](Sql& sql) {
    for (
        const int64_t job : rows_of(
            sql,
            R"(SELECT id FROM (SELECT id, state = 'running' AS first FROM jobs WHERE state IN ('uploading', 'queued', 'running') ORDER BY first DESC, id)
        UNION ALL SELECT id FROM (SELECT id FROM jobs WHERE ended IS NOT NULL ORDER BY id DESC LIMIT ?))",
            50))
      jobs.push_back(describe_job(sql, job, false));
  });
  return {{"jobs", jobs}};
}

Json Queue::boards(const Json& /*request*/, const Caller& /*caller*/) {
  Json boards = Json::array();
  store_.database().read([&](Sql& sql) {
    const std::scoped_lock lock(mutex_);
    for (Rows rows = sql.query("SELECT name, description, seen FROM boards ORDER BY name"); rows.next();) {
      const int64_t seen = std::max(rows.integer(2), workers_seen_[std::string(rows.text(0))]);
      boards.push_back({{"name", rows.text(0)},
                        {"online", now_ms() - seen < lease_ms_},
                        {"seen", seen},
                        {"description", Json::parse(rows.text(1))}});
    }
  });
  return {{"boards", boards}};
}

Json Queue::enrol(const Json& request, const Caller& caller) {
  change([&](Sql& sql) {
    require_keeper(sql, board_of(request, caller), caller);
    sql.run("REPLACE INTO boards VALUES (?, ?, ?, ?)", board_of(request, caller),
            request.at("description").dump(), now_ms(), caller.name);
  });
  return {{"lease_seconds", static_cast<double>(lease_ms_) / 1000}};
}

Json Queue::claim(const Json& request, const Caller& caller) {
  const std::string board = board_of(request, caller);
  const auto next = [&](Sql& sql) {
    return sql.integer(
        "SELECT min(id) FROM jobs WHERE state = 'queued' AND board = ?1 AND NOT EXISTS (SELECT 1 FROM jobs "
        "WHERE state = 'running' AND board = ?1)",
        board);
  };
  store_.database().read([&](Sql& sql) { require_keeper(sql, board, caller); });
  see_worker(board);
  bool has_work = false;
  wait_for([&](Sql& sql) { return has_work = next(sql).has_value(); });
  Json reply = Json::object();
  if (!has_work) return reply;
  change([&](Sql& sql) {
    const auto job = next(sql);
    if (!job) return;
    const std::string lease = random_id();
    sql.run(
        "UPDATE jobs SET state = 'running', attempts = attempts + 1, lease = ?1, started = ?2, expires = ?2 "
        "+ ?3 WHERE id = ?4",
        lease, now_ms(), lease_ms_, *job);
    reply = describe_job(sql, *job, false);
    reply.update({{"lease", lease},
                  {"request", Json::parse(*sql.text("SELECT request FROM jobs WHERE id = ?", *job))}});
  });
  return reply;
}

Json Queue::renew(const Json& request, const Caller& caller) {
  Json reply;
  change([&](Sql& sql) {
    const int64_t job = leased_job(sql, id_of(request), text_field(request, "lease", longest_key), caller);
    append_log(sql, job, text_field(request, "log", SIZE_MAX, ""));
    reply["stop"] = sql.integer("SELECT stopping OR ? - started > 1000 * time_limit FROM jobs WHERE id = ?",
                                now_ms(), job) != 0;
    // A worker that does not stop loses its lease.
    if (reply["stop"] == false)
      sql.run("UPDATE jobs SET expires = ? WHERE id = ?", now_ms() + lease_ms_, job);
    see_worker(*sql.text("SELECT board FROM jobs WHERE id = ?", job));
  });
  return reply;
}

Json Queue::finish(const Json& request, const Caller& caller) {
  const std::string_view lease = text_field(request, "lease", longest_key);
  change([&](Sql& sql) {
    if (sql.integer("SELECT 1 FROM jobs WHERE uuid = ? AND lease = ? AND ended IS NOT NULL", id_of(request),
                    lease))
      return;
    const int64_t job = leased_job(sql, id_of(request), lease, caller);
    append_log(sql, job, text_field(request, "log", SIZE_MAX, ""));
    if (request.contains("result") && sql.integer("SELECT stopping FROM jobs WHERE id = ?", job) == 0)
      return end_job(sql, job, request["result"].contains("error") ? "failed" : "done", request["result"]);
    const auto limit = sql.text(
        "SELECT format('%g', time_limit) FROM jobs WHERE id = ? AND NOT stopping AND ? - started > 1000 * "
        "time_limit",
        job, now_ms());
    if (limit)
      return end_job(sql, job, "failed",
                     {{"error", fmt::format("the job reached its time limit of {} s", *limit)}});
    sql.run("UPDATE jobs SET attempts = attempts - 1 WHERE id = ? AND NOT stopping", job);
    take_back(sql, job, "gave it back");
  });
  return Json::object();
}

void Queue::put_file(const std::string& job, const std::string& name, const std::string& lease,
                     const Caller& caller, const std::function<void(const http::Sink&)>& produce) {
  const bool is_output = !lease.empty() || !caller.board.empty();
  const auto require_allowed = [&](Sql& sql) {
    const int64_t row = is_output ? leased_job(sql, job, lease, caller) : own_job(sql, job, caller);
    const bool is_expected =
        is_output ? name == "model.engine" || name == "outputs" || name == "profile.json"
                  : state_of(sql, row) == "uploading" &&
                        sql.integer("SELECT 1 FROM job_files WHERE job = ? AND name = ?", row, name);
    if (!is_expected) refuse(invalid, "job {} does not expect '{}'", job, name);
    return row;
  };
  store_.database().read(require_allowed);
  store_.add(produce, [&](Sql& sql, const RunStore::Contents& contents) {
    const int64_t row = require_allowed(sql);
    if (!is_output && contents.digest != name) refuse(invalid, "the file changed on its way to the hub");
    sql.run("DELETE FROM job_files WHERE job = ? AND name = ?", row, name);
    sql.run("INSERT INTO job_files VALUES (?, ?, ?, ?)", row, name, contents.digest, contents.size);
  });
}

std::shared_ptr<const InputFile> Queue::open_file(const std::string& job, const std::string& name,
                                                  const std::string& lease, const Caller& caller) {
  std::optional<std::string> digest;
  store_.database().read([&](Sql& sql) {
    const int64_t row =
        lease.empty() && caller.board.empty() ? find_job(sql, job) : leased_job(sql, job, lease, caller);
    digest = sql.text("SELECT digest FROM job_files WHERE job = ? AND name = ?", row, name);
  });
  if (!digest || !std::filesystem::exists(store_.path_of(*digest)))
    refuse(http::missing, "job {} has no file '{}'", job, name);
  return std::make_shared<InputFile>(store_.path_of(*digest));
}

void Queue::tidy() {
  constexpr std::string_view lapsed = "SELECT id FROM jobs WHERE state = 'running' AND expires < ?";
  constexpr std::string_view stalled = "SELECT id FROM jobs WHERE state = 'uploading' AND created < ?";
  // A benchmark waits a week for its owner to come back.
  constexpr std::string_view old =
      "SELECT j.id FROM (SELECT DISTINCT job FROM job_files) f JOIN jobs j ON j.id = f.job WHERE j.ended < "
      "?1 - iif(j.run = '', 1, 168) * 3600000";
  const int64_t now = now_ms();
  bool has_work = false;
  store_.database().read([&](Sql& sql) {
    has_work = sql.integer(lapsed, now) || sql.integer(stalled, now - 6 * hour_ms) || sql.integer(old, now);
  });
  if (!has_work) return;
  change([&](Sql& sql) {
    for (const int64_t job : rows_of(sql, lapsed, now)) take_back(sql, job, "fell silent");
    for (const int64_t job : rows_of(sql, stalled, now - 6 * hour_ms))
      end_job(sql, job, "cancelled", Json::object());
    for (const int64_t job : rows_of(sql, old, now)) {
      sql.run("DELETE FROM job_files WHERE job = ?", job);
      sql.run(
          "UPDATE jobs SET request = '{}', result = iif(run = '', json_object('error', result ->> 'error'), "
          "result) WHERE id = ?",
          job);
    }
  });
  store_.sweep();
}

}  // namespace planish
