#include <fmt/compile.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "tracking/api_parts.h"
#include "tracking/fields.h"

namespace planish {
namespace {

constexpr int64_t largest_page = 50'000;
// A page ends here even if more was asked for; clients then follow its token.
constexpr size_t most_reply_bytes = size_t{6} << 20;

void end_list(std::string& reply) {
  if (reply.back() == ',') reply.pop_back();
  reply += ']';
}

// The row is a quoted key, a step, a time and a value.
void append_point(std::string& reply, const Rows& row) {
  fmt::format_to(back_inserter(reply), FMT_COMPILE(R"({{"key":{},"step":{},"timestamp":{},"value":)"),
                 row.text(0), row.integer(1), row.integer(2));
  if (const double value = row.is_text(3) ? NAN : row.real(3); std::isfinite(value)) {
    fmt::format_to(back_inserter(reply), FMT_COMPILE("{}}},"), value);
  } else {
    reply += metric_value(value).dump() + "},";
  }
}

struct Page {
  int64_t offset;
  int64_t size;

  Page(const Json& request, int64_t usual_size)
      : offset(text_field(request, "page_token", longest_key, "").empty()
                   ? 0
                   : integer_field(request, "page_token")),
        size(integer_field(request, "max_results", usual_size)) {
    if (offset < 0 || offset > INT32_MAX || size < 1 || size > largest_page)
      http::refuse(http::invalid, "'max_results' must be 1 to {}, and 'page_token' from an earlier reply",
                   largest_page);
  }

  std::string ending(int64_t count, bool has_more) const {
    return has_more ? fmt::format(R"(,"next_page_token":"{}"}})", offset + count) : "}";
  }
};

std::string get(const Call& call) {
  std::string reply = R"({"run":)";
  call.store.database().read(
      [&](Sql& sql) { append_run(reply, sql, find_run(sql, run_id_of(call.request))); });
  return reply + '}';
}

std::string search(const Call& call) {
  std::vector<int64_t> projects;
  for (const Json& id : list_field(call.request, "experiment_ids", 10'000)) {
    if (!id.is_primitive()) http::refuse(http::invalid, "'experiment_ids' must be a list of ids");
    projects.push_back(integer_field({{"experiment_ids", id}}, "experiment_ids"));
  }
  RunQuery query(RunQuery::Subject::runs);
  query.require(fmt::format("r.project IN ({})", fmt::join(projects, ",")));
  return search_page(call, query, "runs", "run_view_type", append_run);
}

std::string history(const Call& call) {
  const Page page(call.request, largest_page);
  std::string reply = R"({"metrics":[)";
  int64_t count = 0;
  bool has_more = false;
  call.store.database().read([&](Sql& sql) {
    Rows rows = sql.query(
        "SELECT json_quote(key), step, time, value FROM points WHERE run = ? AND key = ? ORDER BY step, "
        "time, value LIMIT -1 OFFSET ?",
        find_run(sql, run_id_of(call.request)), text_field(call.request, "metric_key", longest_key),
        page.offset);
    for (; (has_more = rows.next()) && count < page.size && reply.size() < most_reply_bytes; ++count)
      append_point(reply, rows);
  });
  end_list(reply);
  return reply + page.ending(count, has_more);
}

// The stock client asks before it lists artifacts.
std::string no_models(const Call& /*call*/) { return "{}"; }

}  // namespace

void append_pairs(std::string& reply, Sql& sql, std::string_view query, int64_t owner) {
  reply += '[';
  for (Rows rows = sql.query(query, owner); rows.next();)
    reply.append(R"({"key":)").append(rows.text(0)).append(R"(,"value":)").append(rows.text(1)).append("},");
  end_list(reply);
}

void append_run_info(std::string& reply, Sql& sql, int64_t run) {
  // MLflow's clients pass over "children". The patch drops an end that is null.
  static const std::string query =
      fmt::format(R"(SELECT json_patch(json_object('run_id', uuid, 'run_uuid', uuid,
      'experiment_id', CAST(project AS TEXT), 'run_name', name, 'user_id', user, 'status', {}, 'start_time', started,
      'lifecycle_stage', iif(deleted, 'deleted', 'active'), 'artifact_uri', 'mlflow-artifacts:/' || project || '/' || uuid || '/artifacts',
      'children', (SELECT count(*) FROM runs WHERE parent = r.uuid AND parent != '' AND deleted = 0)), json_object('end_time', ended))
      FROM runs r WHERE id = ?)",
                  shown_status);
  reply += *sql.text(query, run);
}

void append_run(std::string& reply, Sql& sql, int64_t run) {
  reply += R"({"info":)";
  append_run_info(reply, sql, run);
  reply += R"(,"data":{"metrics":[)";
  for (Rows rows = sql.query("SELECT json_quote(key), step, time, value FROM latest WHERE run = ?", run);
       rows.next();)
    append_point(reply, rows);
  end_list(reply);
  reply += R"(,"params":)";
  append_pairs(reply, sql, "SELECT json_quote(key), json_quote(value) FROM params WHERE run = ?", run);
  reply += R"(,"tags":)";
  append_pairs(reply, sql, "SELECT json_quote(key), json_quote(value) FROM tags WHERE run = ?", run);
  reply += "}}";
}

std::string search_page(const Call& call, RunQuery& query, const char* name, const char* view,
                        void (*append)(std::string&, Sql&, int64_t)) {
  constexpr size_t longest_filter = 20'000;
  const Page page(call.request, 1000);
  const std::string_view wanted = text_field(call.request, view, longest_key, "ACTIVE_ONLY");
  if (wanted != "ALL") query.require("r.deleted = {}", int64_t{wanted == "DELETED_ONLY"});
  query.filter(text_field(call.request, "filter", longest_filter, ""));
  for (const Json& order : list_field(call.request, "order_by", 10)) {
    if (!order.is_string()) http::refuse(http::invalid, "'order_by' must be a list of texts");
    query.order_by(order.get_ref<const std::string&>());
  }
  std::string reply = fmt::format(R"({{"{}":[)", name);
  int64_t count = 0;
  std::vector<int64_t> ids;
  call.store.database().read([&](Sql& sql) {
    ids = query.ids(sql, page.offset, page.size + 1);
    for (; count < std::min(std::ssize(ids), page.size) && reply.size() < most_reply_bytes; ++count) {
      append(reply, sql, ids[count]);
      reply += ',';
    }
  });
  end_list(reply);
  reply += page.ending(count, count < std::ssize(ids));
  return reply;
}

Endpoints reading_endpoints() {
  return {{"runs/get", get},
          {"runs/search", search},
          {"metrics/get-history", history},
          {"logged-models/search", no_models}};
}

}  // namespace planish
