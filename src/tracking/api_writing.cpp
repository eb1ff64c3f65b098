// Each of these may be sent twice, as clients do when a reply is lost.
#include <nlohmann/json.hpp>

#include "http/crypto.h"
#include "tracking/api_parts.h"
#include "tracking/fields.h"

namespace planish {
namespace {

using http::invalid;
using http::refuse;

void set_tag(Sql& sql, int64_t run, const Json& tag) {
  const std::string_view key = key_field(tag);
  const std::string_view value = text_field(tag, "value", longest_tag, "");
  sql.run("REPLACE INTO tags VALUES (?, ?, ?)", run, key, value);
  if (key == name_tag) sql.run("UPDATE runs SET name = ? WHERE id = ?", value, run);
  if (key == type_tag) sql.run("UPDATE runs SET type = ? WHERE id = ?", value, run);
  if (key == process_tag)
    sql.run("UPDATE runs SET process = nullif(?, ''), seen = ? WHERE id = ?", value, now_ms(), run);
  // Only an earlier run of the project can be a parent, so that every run has a place in the tree.
  if (key == parent_tag) {
    sql.run(
        "UPDATE runs AS r SET parent = coalesce((SELECT uuid FROM runs WHERE uuid = ? AND project = "
        "r.project AND id < r.id), '') WHERE id = ?",
        value, run);
  }
}

void delete_tag(Sql& sql, int64_t run, const Json& tag) {
  if (sql.run("DELETE FROM tags WHERE run = ? AND key = ?", run, key_field(tag)) == 0)
    refuse(http::missing, "the run has no tag '{}'", key_field(tag));
}

void log_param(Sql& sql, int64_t run, const Json& param) {
  const std::string_view key = key_field(param);
  const std::string_view value = text_field(param, "value", longest_param, "");
  if (sql.run("INSERT OR IGNORE INTO params VALUES (?, ?, ?)", run, key, value) > 0) return;
  if (const auto before = sql.text("SELECT value FROM params WHERE run = ? AND key = ?", run, key);
      before != value)
    refuse(invalid, "the param '{}' is '{}', and cannot change to '{}'", key, *before, value);
}

void log_points(Sql& sql, int64_t run, std::span<const Json> points) {
  const auto cell = [](double value) { return std::isnan(value) ? Cell("NaN") : Cell(value); };
  std::map<std::string_view, std::tuple<int64_t, int64_t, double>> latest;
  for (const Json& point : points) {
    const std::string_view key = key_field(point);
    const std::tuple own{integer_field(point, "step", 0), integer_field(point, "timestamp"),
                         real_field(point, "value")};
    const auto [step, time, value] = own;
    sql.run("INSERT OR IGNORE INTO points VALUES (?, ?, ?, ?, ?)", run, key, step, time, cell(value));
    if (const auto [entry, is_new] = latest.try_emplace(key, own); entry->second < own) entry->second = own;
  }
  for (const auto& [key, own] : latest) {
    const auto [step, time, value] = own;
    sql.run(
        R"(INSERT INTO latest VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET step = ?3, time = ?4, value = ?5
               WHERE (?3, ?4, ?5) > (step, time, value))",
        run, key, step, time, cell(value));
  }
}

void log_metric(Sql& sql, int64_t run, const Json& point) { log_points(sql, run, {&point, 1}); }

template <auto change>
std::string write(const Call& call) {
  call.store.database().write(
      [&](Sql& sql) { change(sql, live_run(sql, run_id_of(call.request)), call.request); });
  return "{}";
}

void set_name(Sql& sql, int64_t run, const Json& request) {
  if (const std::string_view name = text_field(request, "run_name", longest_tag, ""); !name.empty())
    set_tag(sql, run, {{"key", name_tag}, {"value", name}});
}

std::string create(const Call& call) {
  const Json& tags = list_field(call.request, "tags", most_points_a_batch);
  std::string uuid = random_id();
  for (const Json& tag : tags) {
    if (key_field(tag) == id_tag && is_hex(text_field(tag, "value", longest_tag, ""), uuid.size()))
      uuid = tag["value"];
  }
  std::string reply = R"({"run":)";
  call.store.database().write([&](Sql& sql) {
    const int64_t project = live_project(sql, call.request);
    auto run = sql.integer("SELECT id FROM runs WHERE uuid = ?", uuid);
    if (run && !sql.integer("SELECT 1 FROM runs WHERE id = ? AND project = ?", *run, project))
      refuse(http::taken, "another project has a run {}", uuid);
    if (!run) {
      run = sql.integer(
          "INSERT INTO runs (uuid, project, name, user, status, started) VALUES (?1, ?2, 'run-' || "
          "substr(?1, 1, 8), ?3, 'RUNNING', ?4) RETURNING id",
          uuid, project, call.user, integer_field(call.request, "start_time", now_ms()));
      for (const Json& tag : tags) set_tag(sql, *run, tag);
      set_name(sql, *run, call.request);
    }
    append_run(reply, sql, *run);
  });
  return reply + '}';
}

std::string update(const Call& call) {
  const std::string_view status = text_field(call.request, "status", longest_key, "");
  if (std::ranges::count(std::array{"", "RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED"}, status) == 0)
    refuse(invalid, "'{}' is not the status of a run", status);
  std::string reply = R"({"run_info":)";
  call.store.database().write([&](Sql& sql) {
    const int64_t run = live_run(sql, run_id_of(call.request));
    // Whoever takes a run up again is another process.
    if (!status.empty()) sql.run("UPDATE runs SET status = ?, process = NULL WHERE id = ?", status, run);
    if (call.request.contains("end_time"))
      sql.run("UPDATE runs SET ended = nullif(?, 0) WHERE id = ?", integer_field(call.request, "end_time", 0),
              run);
    set_name(sql, run, call.request);
    append_run_info(reply, sql, run);
  });
  return reply + '}';
}

template <int64_t deleted>
std::string mark(const Call& call) {
  call.store.database().write([&](Sql& sql) {
    sql.run("UPDATE runs SET deleted = ? WHERE id = ?", deleted, find_run(sql, run_id_of(call.request)));
  });
  return "{}";
}

// For good, and with the runs below it.
std::string purge(const Call& call) {
  int64_t count = 0;
  call.store.database().write([&](Sql& sql) {
    find_run(sql, run_id_of(call.request));
    count = sql.run(
        R"(WITH RECURSIVE family(uuid) AS (VALUES (?) UNION SELECT r.uuid FROM runs r JOIN family f ON r.parent = f.uuid AND r.parent != '')
                       DELETE FROM runs WHERE uuid IN family)",
        run_id_of(call.request));
  });
  call.store.sweep();
  return fmt::format(R"({{"deleted":{}}})", count);
}

}  // namespace

std::string_view run_id_of(const Json& request) {
  return text_field(request,
                    request.contains("run_uuid") && !request.contains("run_id") ? "run_uuid" : "run_id",
                    longest_key);
}

int64_t find_run(Sql& sql, std::string_view uuid) {
  const auto run = sql.integer("SELECT id FROM runs WHERE uuid = ?", uuid);
  if (!run) refuse(http::missing, "there is no run '{}'", uuid);
  return *run;
}

int64_t live_run(Sql& sql, std::string_view uuid) {
  if (const auto run = sql.integer("SELECT id FROM runs WHERE uuid = ? AND deleted = 0", uuid)) return *run;
  find_run(sql, uuid);
  refuse(invalid, "run '{}' is deleted", uuid);
}

void log_batch(Sql& sql, int64_t run, const Json& batch) {
  for (const Json& param : list_field(batch, "params", most_pairs_a_batch)) log_param(sql, run, param);
  for (const Json& tag : list_field(batch, "tags", most_pairs_a_batch)) set_tag(sql, run, tag);
  log_points(sql, run, list_field(batch, "metrics", most_points_a_batch).get_ref<const Json::array_t&>());
}

Endpoints run_endpoints() {
  return {{"runs/create", create},
          {"runs/update", update},
          {"runs/delete", mark<1>},
          {"runs/restore", mark<0>},
          {"runs/purge", purge},
          {"runs/log-batch", write<log_batch>},
          {"runs/log-metric", write<log_metric>},
          {"runs/log-parameter", write<log_param>},
          {"runs/set-tag", write<set_tag>},
          {"runs/delete-tag", write<delete_tag>}};
}

}  // namespace planish
