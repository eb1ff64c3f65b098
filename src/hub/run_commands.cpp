#include "hub/run_commands.h"

#include <nlohmann/json.hpp>

#include "tracking/fields.h"

namespace planish {
namespace {

// With params, metrics and tags as objects.
Json plain_run(const Json& run) {
  const Json& info = run.at("info");
  Json plain{{"id", info.at("run_id")},
             {"name", info.value("run_name", "")},
             {"project_id", info.at("experiment_id")},
             {"status", info.at("status")},
             {"user", info.value("user_id", "")},
             {"started", integer_field(info, "start_time", 0)},
             {"ended", integer_field(info, "end_time", 0)}};
  for (const char* kind : {"params", "metrics", "tags"}) {
    plain[kind] = Json::object();
    for (const Json& entry : run.value("data", Json::object()).value(kind, Json::array()))
      plain[kind][entry.at("key").get<std::string>()] = entry.value("value", Json(""));
  }
  plain.update(
      {{"type", plain["tags"].value(type_tag, "")}, {"parent", plain["tags"].value(parent_tag, "")}});
  return plain;
}

Json search_runs(Backend& backend, const Json& projects, const std::string& filter, size_t most) {
  Json runs = Json::array();
  for (const Json& run :
       backend.search("runs/search", {{"experiment_ids", projects}, {"filter", filter}}, "runs", most))
    runs.push_back(plain_run(run));
  return runs;
}

void gather_artifacts(Backend& backend, const std::string& root, const std::string& prefix, Json& found) {
  for (const Json& entry :
       backend.list(prefix.empty() ? root : root + "/" + prefix.substr(0, prefix.size() - 1))
           .value("files", Json::array())) {
    const std::string path = prefix + entry.at("path").get<std::string>();
    // It becomes a path here.
    require_artifact_path(path);
    if (entry.value("is_dir", false)) {
      gather_artifacts(backend, root, path + "/", found);
    } else {
      found.push_back({{"path", path}, {"size", integer_field(entry, "file_size", 0)}});
    }
  }
}

Json with_run(const std::string& given, const std::function<Json(Backend&, const std::string&)>& work) {
  Courier courier(logged_in_hub());
  return work(courier.backend(), courier.server_id(given));
}

}  // namespace

Json list_runs(const std::string& project, const std::string& filter, size_t most) {
  const auto backend = open_backend(logged_in_hub());
  std::map<std::string, std::string> names;
  Json ids = Json::array();
  for (const Json& found : backend->search("experiments/search", Json::object(), "experiments", 10'000)) {
    names[found.at("experiment_id")] = found.at("name");
    if (project.empty() || found["name"] == project) ids.push_back(found["experiment_id"]);
  }
  if (ids.empty()) fail("there is no project '{}'", project);
  Json runs = search_runs(*backend, ids, filter, most);
  for (Json& run : runs) run["project"] = names[run["project_id"]];
  return {{"runs", runs}};
}

Json show_run(const std::string& run) {
  return with_run(run, [](Backend& backend, const std::string& id) {
    Json shown = plain_run(backend.call("runs/get", {{"run_id", id}}).at("run"));
    shown["children"] = search_runs(backend, Json::array({shown["project_id"]}),
                                    fmt::format("tags.`{}` = '{}'", parent_tag, id), 1000);
    gather_artifacts(backend, backend.artifacts_of(id), "", shown["artifacts"] = Json::array());
    return shown;
  });
}

Json compare_runs(const std::vector<std::string>& runs) {
  Courier courier(logged_in_hub());
  Json found = Json::array();
  for (const std::string& run : runs)
    found.push_back(
        plain_run(courier.backend().call("runs/get", {{"run_id", courier.server_id(run)}}).at("run")));
  return {{"runs", found}};
}

Json download_run(const std::string& run, const std::string& path, const Path& folder, Progress& progress) {
  return with_run(run, [&](Backend& backend, const std::string& id) {
    const std::string root = backend.artifacts_of(id);
    Json all = Json::array();
    gather_artifacts(backend, root, "", all);
    Json files = Json::array();
    for (const Json& artifact : all) {
      const std::string name = artifact["path"];
      if (!path.empty() && name != path && !name.starts_with(path.ends_with('/') ? path : path + "/"))
        continue;
      OutputFile file(folder / name);
      progress.begin("Downloading", artifact["size"]);
      backend.download(
          fmt::format("{}/{}", root, name), [&](std::string_view piece) { file.write(piece); }, progress);
      file.commit();
      files.push_back((folder / name).string());
    }
    if (files.empty() && !path.empty()) fail("run {} has no artifact '{}'", id, path);
    return Json{{"files", files}};
  });
}

Json delete_run(const std::string& run) {
  return with_run(run, [](Backend& backend, const std::string& id) {
    try {
      return backend.call("runs/purge", {{"run_id", id}});
    } catch (const http::Refusal& refusal) {
      if (refusal.status != http::missing.status || refusal.code == http::missing.code) throw;
      // MLflow itself only marks a run, and frees it in `mlflow gc`.
      backend.call("runs/delete", {{"run_id", id}});
      return Json{{"deleted", 1}};
    }
  });
}

Json log_in(http::Address address) {
  while (address.url.ends_with('/')) address.url.pop_back();
  if (!address.authority.empty())
    address.authority = std::filesystem::absolute(InputFile(address.authority).path());
  Json result{{"url", address.url}, {"name", ""}};
  try {
    const Json reply = Json::parse(http::Client(address, 10).get("/api/planish/whoami"), nullptr, false);
    if (!reply.is_object() || !reply.contains("name")) http::refuse(http::no_endpoint, "it is no hub");
    result["name"] = reply["name"];
  } catch (const http::Refusal& refusal) {
    if (refusal.status != http::missing.status) throw;
    open_backend(address, 10)->search("experiments/search", Json::object(), "experiments", 1);
  }
  save_login(address);
  return result;
}

}  // namespace planish
