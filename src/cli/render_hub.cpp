#include "cli/render_hub.h"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "cli/text.h"

namespace planish {
namespace {

using namespace cli;

std::string time_of(const Json& milliseconds) {
  const std::time_t seconds = milliseconds.get<int64_t>() / 1000;
  std::tm local{};
  return ::localtime_r(&seconds, &local) ? fmt::format("{:%Y-%m-%d %H:%M}", local) : "?";
}

std::string value_of(const Json& value) {
  return value.is_number() ? fmt::format("{:.6g}", number(value)) : text(value);
}

std::string status_of(const Json& run) {
  std::string status = text(run["status"]);
  std::ranges::transform(status, status.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return status;
}

// Each run under its parent, if that is in the list.
void add_tree(const std::multimap<std::string, const Json*>& by_parent, const std::string& parent,
              size_t depth, std::vector<Row>& rows) {
  const auto [first, end] = by_parent.equal_range(parent);
  for (const auto& [above, entry] : std::ranges::subrange(first, end)) {
    const Json& run = *entry;
    rows.push_back({text(run["id"]), text(run.value("project", Json(""))),
                    std::string(2 * depth, ' ') + text(run["name"]), text(run["type"]), status_of(run),
                    text(run["user"]), time_of(run["started"]),
                    run["metrics"].contains("latency_ms") ? value_of(run["metrics"]["latency_ms"]) : ""});
    add_tree(by_parent, run["id"], depth + 1, rows);
  }
}

std::string runs_table(const Json& runs) {
  std::multimap<std::string, const Json*> by_parent;
  std::set<std::string> placed;
  // From the oldest, so that tags which name each other as parents cannot hide a run.
  for (const Json& run : runs | std::views::reverse) {
    const bool is_child = placed.contains(run["parent"]);
    by_parent.emplace_hint(is_child ? by_parent.end() : by_parent.begin(),
                           is_child ? run["parent"].get<std::string>() : "", &run);
    placed.insert(run["id"].get<std::string>());
  }
  std::vector<Row> rows{{"Run", "Project", "Name", "Type", "Status", "By", "Started", "Latency (ms)"}};
  add_tree(by_parent, "", 0, rows);
  return table(rows, 7);
}

}  // namespace

std::string render_nothing(const Json& /*result*/) { return ""; }

std::string render_runs(const Json& result) {
  return result["runs"].empty() ? "There are no such runs\n" : runs_table(result["runs"]);
}

std::string render_run(const Json& result) {
  std::string lines =
      fmt::format("{}: {} {}, by {}, started {}\n", text(result["name"]), text(result["type"]),
                  status_of(result), text(result["user"]), time_of(result["started"]));
  for (const char* kind : {"metrics", "params", "tags"}) {
    std::vector<Row> rows{{kind, ""}};
    for (const auto& [key, value] : result[kind].items())
      rows.push_back({"  " + printable(key), value_of(value)});
    if (rows.size() > 1) lines += "\n" + table(rows, 2);
  }
  std::vector<Row> files{{"artifacts", ""}};
  for (const Json& file : result["artifacts"])
    files.push_back({"  " + text(file["path"]), size(file["size"])});
  if (files.size() > 1) lines += "\n" + table(files);
  return lines + (result["children"].empty() ? "" : "\n" + runs_table(result["children"]));
}

std::string render_comparison(const Json& result) {
  std::vector<Row> rows{{""}};
  for (const Json& run : result["runs"]) rows[0].push_back(text(run["name"]));
  for (const char* kind : {"metrics", "params"}) {
    std::set<std::string> keys;
    for (const Json& run : result["runs"]) {
      for (const auto& [key, value] : run[kind].items()) keys.insert(key);
    }
    for (const std::string& key : keys) {
      rows.push_back({printable(key)});
      for (const Json& run : result["runs"]) rows.back().push_back(value_of(run[kind].value(key, Json("-"))));
    }
  }
  return table(rows);
}

std::string render_files(const Json& result) {
  std::string lines;
  for (const Json& file : result["files"]) lines += fmt::format("Wrote {}\n", text(file));
  return lines;
}

std::string render_deleted(const Json& result) {
  return fmt::format("Deleted {} runs\n", result["deleted"].get<int>());
}

std::string render_problems(const Json& result) {
  std::string lines;
  for (const Json& problem : result["problems"]) lines += text(problem) + "\n";
  return lines.empty() ? "The store is whole\n" : lines;
}

std::string render_key(const Json& result) { return text(result["key"]) + "\n"; }

std::string render_keys(const Json& result) {
  std::vector<Row> rows{{"Name", "Board"}};
  for (const Json& key : result["keys"]) rows.push_back({text(key["name"]), text(key["board"])});
  return table(rows, 2);
}

std::string render_login(const Json& result) {
  const std::string name = text(result["name"]);
  return fmt::format("Runs now go to {}{}\n", text(result["url"]), name.empty() ? "" : ", as " + name);
}

std::string render_benchmark(const Json& result) {
  std::string lines;
  if (result.contains("latency_ms")) {
    lines = fmt::format("Latency: {:.4g} ms (median) with {}{}\n", number(result["latency_ms"]["median"]),
                        place(result["device"]),
                        result["random_weights"] == true ? ", timed on random weights" : "");
    for (const Json& warning : result["warnings"]) lines += fmt::format("Warning: {}\n", text(warning));
  } else {
    lines = fmt::format("Job {}\n", text(result["job"]));
  }
  if (result.contains("engine")) lines += fmt::format("Wrote {}\n", text(result["engine"]));
  if (text(result["run"]).empty()) return lines;
  return lines + fmt::format("Details: {}\n", text(result["url"]).empty()
                                                  ? "planish runs show " + text(result["run"])
                                                  : text(result["url"]));
}

std::string render_jobs(const Json& result) {
  std::vector<Row> rows{{"Job", "Board", "Owner", "What", "State", "Submitted"}};
  for (const Json& job : result["jobs"]) {
    const std::string place =
        job["position"] == 0 ? "" : fmt::format(", {} ahead", job["position"].get<int>());
    rows.push_back({text(job["id"]), text(job["board"]), text(job["owner"]), text(job["label"]),
                    text(job["state"]) + place, time_of(job["created"])});
  }
  return table(rows, 6);
}

std::string render_job(const Json& result) {
  std::string lines;
  const std::string log = result["log"];
  for (const auto line : std::views::split(log, '\n'))
    lines += line.empty() ? "" : printable({line.begin(), line.end()}) + "\n";
  const Json error = result["result"].value("error", Json());
  return lines +
         fmt::format("The job is {}{}\n", text(result["state"]), error.is_string() ? ": " + text(error) : "");
}

}  // namespace planish
