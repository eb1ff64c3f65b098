// MLflow calls a project an experiment.
#include <nlohmann/json.hpp>

#include "tracking/api_parts.h"
#include "tracking/fields.h"

namespace planish {
namespace {

using http::refuse;

int64_t find_project(Sql& sql, const Json& request) {
  const int64_t id = integer_field(request, "experiment_id");
  if (!sql.integer("SELECT 1 FROM projects WHERE id = ?", id))
    refuse(http::missing, "there is no project {}", id);
  return id;
}

void append_project(std::string& reply, Sql& sql, int64_t id) {
  reply += *sql.text(
      R"(SELECT json_object('experiment_id', CAST(id AS TEXT), 'name', name, 'creation_time', created,
      'artifact_location', 'mlflow-artifacts:/' || id, 'lifecycle_stage', iif(deleted, 'deleted', 'active'),
      'last_update_time', coalesce((SELECT max(started) FROM runs WHERE project = ?1 AND deleted = 0), created))
      FROM projects WHERE id = ?1)",
      id);
  reply.back() = ',';
  reply += R"("tags":)";
  append_pairs(reply, sql, "SELECT json_quote(key), json_quote(value) FROM project_tags WHERE project = ?",
               id);
  reply += '}';
}

std::string_view free_name(Sql& sql, const Json& request, const char* member) {
  const std::string_view name = text_field(request, member, longest_name);
  if (name.empty()) refuse(http::invalid, "a project's name cannot be empty");
  if (sql.integer("SELECT 1 FROM projects WHERE name = ?", name))
    refuse(http::taken, "there is a project '{}' already", name);
  return name;
}

void set_tag(Sql& sql, int64_t project, const Json& tag) {
  sql.run("REPLACE INTO project_tags VALUES (?, ?, ?)", project, key_field(tag),
          text_field(tag, "value", longest_tag, ""));
}

void delete_tag(Sql& sql, int64_t project, const Json& tag) {
  sql.run("DELETE FROM project_tags WHERE project = ? AND key = ?", project, key_field(tag));
}

std::string create(const Call& call) {
  int64_t id = 0;
  call.store.database().write([&](Sql& sql) {
    id = *sql.integer("INSERT INTO projects (name, created) VALUES (?, ?) RETURNING id",
                      free_name(sql, call.request, "name"), now_ms());
    for (const Json& tag : list_field(call.request, "tags", most_pairs_a_batch)) set_tag(sql, id, tag);
  });
  return fmt::format(R"({{"experiment_id":"{}"}})", id);
}

int64_t find_by_name(Sql& sql, const Json& request) {
  const std::string_view name = text_field(request, "experiment_name", longest_name);
  const auto id = sql.integer("SELECT id FROM projects WHERE name = ?", name);
  if (!id) refuse(http::missing, "there is no project '{}'", name);
  return *id;
}

template <auto find>
std::string get(const Call& call) {
  std::string reply = R"({"experiment":)";
  call.store.database().read([&](Sql& sql) { append_project(reply, sql, find(sql, call.request)); });
  return reply + '}';
}

template <auto change>
std::string update(const Call& call) {
  call.store.database().write([&](Sql& sql) { change(sql, find_project(sql, call.request), call.request); });
  return "{}";
}

void rename_project(Sql& sql, int64_t id, const Json& request) {
  sql.run("UPDATE projects SET name = ? WHERE id = ?", free_name(sql, request, "new_name"), id);
}

template <int64_t deleted>
void mark(Sql& sql, int64_t id, const Json& /*request*/) {
  sql.run("UPDATE projects SET deleted = ? WHERE id = ?", deleted, id);
}

std::string search(const Call& call) {
  RunQuery query(RunQuery::Subject::projects);
  return search_page(call, query, "experiments", "view_type", append_project);
}

}  // namespace

int64_t live_project(Sql& sql, const Json& request) {
  const int64_t id = find_project(sql, request);
  if (const auto name = sql.text("SELECT name FROM projects WHERE id = ? AND deleted", id))
    refuse(http::invalid, "project '{}' is deleted; use another name, or restore it with MLflow's client",
           *name);
  return id;
}

Endpoints project_endpoints() {
  return {{"experiments/create", create},
          {"experiments/get", get<find_project>},
          {"experiments/get-by-name", get<find_by_name>},
          {"experiments/search", search},
          {"experiments/update", update<rename_project>},
          {"experiments/delete", update<mark<1>>},
          {"experiments/restore", update<mark<0>>},
          {"experiments/set-experiment-tag", update<set_tag>},
          {"experiments/delete-experiment-tag", update<delete_tag>}};
}

}  // namespace planish
