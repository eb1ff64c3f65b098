#include "tracking/backend.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/installation.h"
#include "base/transfers.h"
#include "tracking/api.h"
#include "tracking/liveness.h"

namespace planish {
namespace {

constexpr int login_version = 1;

Path login_file() { return home_folder() / "login" / "hub.json"; }

class Embedded final : public Backend {
 public:
  Json call(const std::string& endpoint, const Json& request) override {
    return Json::parse(answer_tracking(store_, endpoint, request, user_));
  }
  void upload(const std::string& address, const InputFile& file, Progress& progress) override {
    put_artifact(store_, address, [&](const http::Sink& sink) { copy(file, sink, progress); });
  }
  void download(const std::string& address, const http::Sink& sink, Progress& progress) override {
    copy(*open_artifact(store_, address), sink, progress);
  }
  Json list(const std::string& address) override { return list_artifacts(store_, address); }

 private:
  static void copy(const InputFile& file, const http::Sink& sink, Progress& progress) {
    for_each_piece(file, [&](std::string_view piece) {
      sink(piece);
      progress.advance(piece.size());
    });
  }

  RunStore store_{default_store()};
  std::string user_ = user_name();
};

class Remote final : public Backend {
 public:
  Remote(const http::Address& address, double timeout_seconds)
      : url_(address.url), client_(address, timeout_seconds) {}

  Json call(const std::string& endpoint, const Json& request) override {
    std::string target = "/api/2.0/mlflow/" + endpoint;
    if (!is_lookup(endpoint)) return parse(client_.post(target, request.dump()));
    char separator = '?';
    for (const auto& [name, value] : request.items())
      target += fmt::format("{}{}={}", std::exchange(separator, '&'), name,
                            http::escaped(value.is_string() ? value.get<std::string>() : value.dump()));
    return parse(client_.get(target));
  }
  void upload(const std::string& address, const InputFile& file, Progress& progress) override {
    client_.put(fmt::format("{}/{}", artifacts, http::escaped(address)), file, progress);
  }
  void download(const std::string& address, const http::Sink& sink, Progress& progress) override {
    client_.download(fmt::format("{}/{}", artifacts, http::escaped(address)), sink, progress);
  }
  Json list(const std::string& address) override {
    return parse(client_.get(fmt::format("{}?path={}", artifacts, http::escaped(address))));
  }

 private:
  static constexpr std::string_view artifacts = "/api/2.0/mlflow-artifacts/artifacts";

  // A proxy may answer with a page.
  Json parse(const std::string& reply) const {
    Json json = Json::parse(reply, nullptr, false);
    if (!json.is_object())
      throw http::Unreachable(fmt::format("{} does not answer as a hub or MLflow does", url_));
    return json;
  }

  std::string url_;
  http::Client client_;
};

}  // namespace

std::optional<http::Address> logged_in_hub() {
  const auto variable = [](const char* name) {
    return std::string(std::getenv(name) ? std::getenv(name) : "");
  };
  http::Address saved;
  if (std::filesystem::exists(login_file())) {
    try {
      const Json json = Json::parse(read_file(login_file()));
      if (json.at("version") > login_version) fail("a later Planish wrote it");
      saved = {json.at("url"), json.at("key"), json.at("ca_cert").get<std::string>()};
    } catch (const std::exception& error) {
      fail("cannot use '{}': {}; run `planish login` again", login_file().string(), error.what());
    }
  }
  // The saved key is for the saved server alone.
  if (const std::string url = variable("PLANISH_HUB_URL"); !url.empty() && url != saved.url) saved = {url};
  if (const std::string key = variable("PLANISH_HUB_KEY"); !key.empty()) saved.key = key;
  return saved.url.empty() ? std::nullopt : std::optional(saved);
}

void save_login(const std::optional<http::Address>& address) {
  if (!address) return void(std::filesystem::remove(login_file()));
  make_private_folder(login_file().parent_path());
  write_file(login_file(), to_text({{"format", "planish-login"},
                                    {"version", login_version},
                                    {"url", address->url},
                                    {"key", address->key},
                                    {"ca_cert", address->authority.string()}}));
}

std::vector<Json> Backend::search(const std::string& endpoint, Json request, const char* name, size_t most) {
  std::vector<Json> found;
  do {
    request["max_results"] = std::min<size_t>(most - found.size(), 1000);
    Json reply = call(endpoint, request);
    for (Json& entry : reply[name]) found.push_back(std::move(entry));
    request["page_token"] = reply.value("next_page_token", "");
  } while (found.size() < most && !request["page_token"].get<std::string>().empty());
  return found;
}

std::string Backend::artifacts_of(const std::string& run) {
  constexpr std::string_view scheme = "mlflow-artifacts:/";
  const std::string uri = call("runs/get", {{"run_id", run}}).at("run").at("info").at("artifact_uri");
  if (!uri.starts_with(scheme))
    http::refuse(
        http::invalid,
        "the server keeps this run's artifacts at '{}', and Planish needs one that serves them itself", uri);
  return uri.substr(scheme.size());
}

std::unique_ptr<Backend> open_backend(const std::optional<http::Address>& hub, double timeout_seconds) {
  if (hub) return std::make_unique<Remote>(*hub, timeout_seconds);
  return std::make_unique<Embedded>();
}

}  // namespace planish
