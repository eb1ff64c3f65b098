#include "hub/job_rows.h"

#include <nlohmann/json.hpp>

#include "tracking/api.h"
#include "tracking/fields.h"

namespace planish {
namespace {

using http::refuse;

constexpr int64_t longest_log = 64'000;

void record(Sql& sql, int64_t job, int64_t run, std::string_view state, const Json& result) {
  Json batch{{"metrics", list_field(result, "metrics", most_pairs_a_batch)},
             {"tags", list_field(result, "tags", most_pairs_a_batch / 2)}};
  for (Json& point : batch["metrics"]) point["timestamp"] = now_ms();
  // What an earlier job left does not go with this one's figures.
  sql.run("DELETE FROM tags WHERE run = ? AND key = 'planish.error'", run);
  if (state == "done") sql.run("DELETE FROM artifacts WHERE run = ? AND path = 'model.engine'", run);
  if (result.contains("error"))
    batch["tags"].push_back({{"key", "planish.error"}, {"value", result["error"]}});
  log_batch(sql, run, batch);
  for (Rows rows =
           sql.query("SELECT name, digest, size FROM job_files WHERE job = ? AND name != digest", job);
       rows.next();)
    refer_to_artifact(sql, run, rows.text(0), {std::string(rows.text(1)), rows.integer(2)});
  sql.run("UPDATE runs SET status = ?, ended = ?, process = NULL WHERE id = ?",
          state == "done"     ? "FINISHED"
          : state == "failed" ? "FAILED"
                              : "KILLED",
          now_ms(), run);
}

}  // namespace

int64_t find_job(Sql& sql, std::string_view uuid) {
  const auto job = sql.integer("SELECT id FROM jobs WHERE uuid = ?", uuid);
  if (!job) refuse(http::missing, "there is no job '{}'", uuid);
  return *job;
}

int64_t own_job(Sql& sql, std::string_view uuid, const Caller& caller) {
  const int64_t job = find_job(sql, uuid);
  if (const auto owner = sql.text("SELECT owner FROM jobs WHERE id = ?", job); owner != caller.name)
    refuse(http::forbidden, "job {} is {}'s", uuid, *owner);
  return job;
}

int64_t leased_job(Sql& sql, std::string_view uuid, std::string_view lease, const Caller& caller) {
  const auto job = sql.integer(
      "SELECT id FROM jobs WHERE uuid = ?1 AND lease = ?2 AND state = 'running' AND (?3 = '' OR board = ?3)",
      uuid, lease, caller.board);
  if (!job) refuse(http::forbidden, "this worker does not hold job {}", uuid);
  return *job;
}

std::string state_of(Sql& sql, int64_t job) { return *sql.text("SELECT state FROM jobs WHERE id = ?", job); }

Json describe_job(Sql& sql, int64_t job, bool with_details) {
  Json json = Json::parse(*sql.text(
      R"(SELECT json_object('id', uuid, 'board', board, 'owner', owner, 'label', label, 'run', run, 'state', state,
      'attempts', attempts, 'time_limit', time_limit, 'created', created, 'started', started, 'ended', ended,
      'position', iif(state = 'queued', (SELECT count(*) FROM jobs WHERE board = j.board AND (state = 'running' OR (state = 'queued' AND id < j.id))), 0))
      FROM jobs j WHERE id = ?)",
      job));
  if (!with_details) return json;
  json["log"] = *sql.text("SELECT log FROM jobs WHERE id = ?", job);
  json["result"] = Json::parse(sql.text("SELECT result FROM jobs WHERE id = ?", job).value_or("{}"));
  json["outputs"] = Json::object();
  for (Rows rows =
           sql.query("SELECT name, digest, size FROM job_files WHERE job = ? AND name != digest", job);
       rows.next();)
    json["outputs"][std::string(rows.text(0))] = {{"digest", rows.text(1)}, {"size", rows.integer(2)}};
  return json;
}

void append_log(Sql& sql, int64_t job, std::string_view lines) {
  if (!lines.empty())
    sql.run("UPDATE jobs SET log = substr(log || ?, 1, ?) WHERE id = ?", lines, longest_log, job);
}

void drop_outputs(Sql& sql, int64_t job) {
  sql.run("DELETE FROM job_files WHERE job = ? AND name != digest", job);
}

void end_job(Sql& sql, int64_t job, std::string_view state, const Json& result) {
  if (state != "done") drop_outputs(sql, job);
  sql.run("UPDATE jobs SET state = ?, ended = ?, result = ? WHERE id = ?", state, now_ms(), result.dump(),
          job);
  if (const auto run =
          sql.integer("SELECT r.id FROM runs r JOIN jobs j ON j.run = r.uuid WHERE j.id = ?", job))
    record(sql, job, *run, state, result);
}

}  // namespace planish
