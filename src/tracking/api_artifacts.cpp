// An artifact's path is only ever a key in the database, so none leads anywhere on the disk.
#include <nlohmann/json.hpp>

#include "tracking/api_parts.h"
#include "tracking/fields.h"

namespace planish {
namespace {

struct Place {
  std::string_view run;
  /// Empty for the run's whole folder.
  std::string_view path;
};

Place place_of(std::string_view address) {
  constexpr std::string_view root = "/artifacts";
  const size_t run_start = address.find('/') + 1;
  const size_t run_end = std::min(address.find('/', run_start), address.size());
  std::string_view path = address.substr(run_end);
  if (path != root && !path.starts_with("/artifacts/"))
    http::refuse(http::invalid, "an artifact's address is PROJECT/RUN/artifacts/PATH");
  path.remove_prefix(std::min(path.size(), root.size() + 1));
  if (path.ends_with('/')) path.remove_suffix(1);
  if (!path.empty()) require_artifact_path(path);
  return {address.substr(run_start, run_end - run_start), path};
}

// '0' comes right after '/'.
constexpr std::string_view below = "run = ?1 AND (?2 = '' OR (path > ?2 || '/' AND path < ?2 || '0'))";

}  // namespace

void refer_to_artifact(Sql& sql, int64_t run, std::string_view path, const RunStore::Contents& contents) {
  bool clashes = sql.integer(fmt::format("SELECT 1 FROM artifacts WHERE {}", below), run, path).has_value();
  for (size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/', end + 1))
    clashes |= sql.integer("SELECT 1 FROM artifacts WHERE run = ? AND path = ?", run, path.substr(0, end))
                   .has_value();
  if (clashes) http::refuse(http::taken, "'{}' would make one artifact both a file and a folder", path);
  sql.run("DELETE FROM artifacts WHERE run = ? AND path = ?", run, path);
  sql.run("INSERT INTO artifacts VALUES (?, ?, ?, ?)", run, path, contents.digest, contents.size);
}

void put_artifact(RunStore& store, std::string_view address,
                  const std::function<void(const http::Sink&)>& produce) {
  const Place place = place_of(address);
  require_artifact_path(place.path);
  bool replaces = false;
  store.database().read([&](Sql& sql) {
    replaces = sql.integer("SELECT 1 FROM artifacts WHERE run = ? AND path = ?", live_run(sql, place.run),
                           place.path)
                   .has_value();
  });
  store.add(produce, [&](Sql& sql, const RunStore::Contents& contents) {
    refer_to_artifact(sql, live_run(sql, place.run), place.path, contents);
  });
  if (replaces) store.sweep();
}

std::shared_ptr<const InputFile> open_artifact(RunStore& store, std::string_view address) {
  const Place place = place_of(address);
  std::optional<std::string> digest;
  store.database().read([&](Sql& sql) {
    digest = sql.text("SELECT digest FROM artifacts WHERE run = ? AND path = ?", find_run(sql, place.run),
                      place.path);
  });
  if (!digest) http::refuse(http::missing, "the run has no artifact '{}'", place.path);
  return std::make_shared<InputFile>(store.path_of(*digest));
}

Json list_artifacts(RunStore& store, std::string_view address) {
  const Place place = place_of(address);
  Json files = Json::array();
  store.database().read([&](Sql& sql) {
    Rows rows = sql.query(fmt::format("SELECT path, size FROM artifacts WHERE {} ORDER BY path", below),
                          find_run(sql, place.run), place.path);
    while (rows.next()) {
      const std::string_view rest = rows.text(0).substr(place.path.empty() ? 0 : place.path.size() + 1);
      const std::string_view name = rest.substr(0, rest.find('/'));
      if (!files.empty() && files.back()["path"] == name) continue;
      files.push_back({{"path", name}, {"is_dir", name != rest}});
      if (name == rest) files.back()["file_size"] = rows.integer(1);
    }
  });
  return {{"files", files}};
}

void delete_artifacts(RunStore& store, std::string_view address) {
  const Place place = place_of(address);
  store.database().write([&](Sql& sql) {
    sql.run(fmt::format("DELETE FROM artifacts WHERE (run = ?1 AND path = ?2) OR {}", below),
            find_run(sql, place.run), place.path);
  });
  store.sweep();
}

}  // namespace planish
