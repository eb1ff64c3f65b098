#include "hub/server.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "base/file_lock.h"
#include "http/crypto.h"
#include "hub/csv.h"
#include "hub/pages.h"
#include "hub/queue.h"
#include "tracking/api.h"
#include "tracking/fields.h"

namespace planish {
namespace {

using http::refuse;
using http::Request;
using http::Response;

constexpr size_t most_request_bytes = size_t{2} << 20;

std::optional<std::string_view> after(std::string_view text, std::string_view prefix) {
  return text.starts_with(prefix) ? std::optional(text.substr(prefix.size())) : std::nullopt;
}

std::string parameter(const Request& request, const std::string& name) {
  const auto found = request.query.find(name);
  return found == request.query.end() ? "" : found->second;
}

// Copying JSON recurses, and an ordered object finds each key by walking them all.
void require_modest(std::string_view text) {
  constexpr size_t most_depth = 32;
  constexpr size_t most_members = 10'000;
  std::vector<size_t> members{0};
  for (size_t index = 0; index < text.size(); ++index) {
    const char next = text[index];
    if (next == '"') {
      for (++index; index < text.size() && text[index] != '"';) index += text[index] == '\\' ? 2 : 1;
    } else if (next == ':') {
      ++members.back();
    } else if (next == '{' || next == '[') {
      members.push_back(0);
    } else if ((next == '}' || next == ']') && members.size() > 1) {
      members.pop_back();
    }
    if (members.size() > most_depth || members.back() > most_members)
      refuse(http::invalid, "JSON may be {} levels deep, with {} members an object", most_depth,
             most_members);
  }
}

Json message_of(const Request& request, size_t most_bytes = most_request_bytes) {
  Json message = Json::object();
  if (request.method != "POST") {
    for (const auto& [name, value] : request.query) message[name] = value;
    return message;
  }
  std::string body;
  request.read(most_bytes, [&](std::string_view piece) { body += piece; });
  require_modest(body);
  if (!body.empty()) message = Json::parse(body, nullptr, false);
  if (!message.is_object()) refuse(http::invalid, "the request must be a JSON object, in UTF-8");
  return message;
}

// Whatever it holds, a browser saves it, and never shows it as a page of the hub.
Response download(std::shared_ptr<const InputFile> file, std::string_view path) {
  return {.type = "application/octet-stream",
          .headers = {{"Content-Disposition",
                       "attachment; filename*=UTF-8''" + http::escaped(path.substr(path.rfind('/') + 1))},
                      {"Content-Security-Policy", "sandbox; default-src 'none'"}},
          .file = std::move(file)};
}

class Hub {
 public:
  Hub(RunStore& store, const HubOptions& options)
      : store_(store), options_(options), queue_(store, options.lease_seconds) {}

  Queue& queue() { return queue_; }

  Response answer(const Request& request) {
    try {
      if (!request.path.starts_with("/api/")) return page(request.path);
      if (request.path == "/api/planish/sign-in") return sign_in(request);
      const Caller caller = authenticate(request);
      if (const auto rest = after(request.path, "/api/planish/")) return own(request, *rest, caller);
      require_user(caller);
      if (const auto rest = after(request.path, "/api/2.0/mlflow/")) return tracking(request, *rest, caller);
      if (const auto rest = after(request.path, "/api/2.0/mlflow-artifacts/artifacts"))
        return artifacts(request, *rest);
      if (request.path == "/api/3.0/mlflow/server-info") return {"{}"};
    } catch (const UsageError& error) {
      refuse(http::invalid, "{}", error.what());
    } catch (const Json::exception& error) {
      // Clients would try a 500 again for minutes.
      refuse(http::invalid, "{}", error.what());
    }
    refuse(http::no_endpoint, "the hub has no '{}'", request.path);
  }

 private:
  static void require_user(const Caller& caller) {
    if (!caller.board.empty()) refuse(http::forbidden, "a worker's key reaches only its own jobs");
  }

  // Cookies do not tell ports apart, so the name does.
  std::string cookie_name() const { return fmt::format("planish-{}=", options_.listen.port); }

  std::string session_of(const Request& request) const {
    const std::string cookies = "; " + request.header("Cookie");
    const size_t start = cookies.find("; " + cookie_name());
    if (start == std::string::npos) return "";
    const std::string rest = cookies.substr(start + 2 + cookie_name().size());
    return rest.substr(0, rest.find(';'));
  }

  Caller authenticate(const Request& request) {
    const std::string given = request.header("Authorization");
    std::string secret;
    if (const auto token = after(given, "Bearer ")) {
      secret = *token;
    } else if (const auto pair = after(given, "Basic ")) {
      secret = from_base64(*pair);
      secret.erase(0, secret.find(':') + 1);
    } else if (request.method == "GET" || !request.header("X-Planish").empty()) {
      // Another site's page can make a browser send the cookie, but not that header.
      secret = session_of(request);
    }
    const auto caller = identify(store_, secret);
    if (!caller)
      refuse(
          http::unauthenticated,
          "the hub needs a valid key; `planish hub key create NAME` makes one, and `planish login` takes it");
    return *caller;
  }

  Response with_session(const std::string& secret, const Json& body) const {
    return {.body = to_text(body),
            .headers = {{"Set-Cookie", fmt::format("{}{}; Path=/; HttpOnly; SameSite=Strict; Max-Age={}{}",
                                                   cookie_name(), secret, secret.empty() ? 0 : 30 * 86400,
                                                   options_.listen.certificate.empty() ? "" : "; Secure")}}};
  }

  Response sign_in(const Request& request) {
    if (request.method != "POST" || request.header("X-Planish").empty())
      refuse(http::invalid, "sign in on the hub's own page");
    const auto caller = identify(store_, text_field(message_of(request, 1000), "key", longest_key));
    if (!caller) refuse(http::unauthenticated, "that key is wrong, or has been revoked");
    require_user(*caller);
    return with_session(open_session(store_, *caller), {{"name", caller->name}});
  }

  auto body_of(const Request& request) const {
    return [&](const http::Sink& sink) {
      request.read(static_cast<size_t>(options_.largest_artifact_gb * 1e9), sink);
    };
  }

  Response tracking(const Request& request, std::string_view endpoint, const Caller& caller) {
    if (request.method != "POST" && !is_lookup(endpoint) && !endpoint.ends_with("/search"))
      refuse(http::no_endpoint, "'{}' takes a POST", endpoint);
    return {answer_tracking(store_, endpoint, message_of(request), caller.name)};
  }

  Response artifacts(const Request& request, std::string_view rest) {
    if (rest.empty()) return {to_text(list_artifacts(store_, parameter(request, "path")))};
    rest.remove_prefix(1);
    if (request.method == "PUT") {
      put_artifact(store_, rest, body_of(request));
    } else if (request.method == "DELETE") {
      delete_artifacts(store_, rest);
    } else {
      return download(open_artifact(store_, rest), rest);
    }
    return {"{}"};
  }

  Response own(const Request& request, std::string_view endpoint, const Caller& caller) {
    if (const auto file = after(endpoint, "files/")) {
      const std::string job(file->substr(0, file->find('/')));
      const std::string name(file->substr(file->find('/') + 1));
      if (request.method != "PUT")
        return download(queue_.open_file(job, name, parameter(request, "lease"), caller), name);
      queue_.put_file(job, name, parameter(request, "lease"), caller, body_of(request));
      return {"{}"};
    }
    const Json message = message_of(request);
    if (endpoint == "whoami") return {to_text({{"name", caller.name}, {"board", caller.board}})};
    if (endpoint == "runs.csv") return require_user(caller), runs_as_csv(store_, message);
    if (request.method != "POST") refuse(http::no_endpoint, "'{}' takes a POST", endpoint);
    if (endpoint == "projects/list") return require_user(caller), Response{list_projects(store_)};
    if (endpoint != "sign-out") return {to_text(queue_.answer(endpoint, message, caller))};
    close_session(store_, session_of(request));
    return with_session("", Json::object());
  }

  RunStore& store_;
  const HubOptions& options_;
  Queue queue_;
};

}  // namespace

void serve_hub(const HubOptions& options, const std::function<void(const std::string&)>& announce,
               Progress& progress) {
  RunStore store(default_store());
  const FileLock only_hub(default_store() / "hub.lock", FileLock::Mode::alone_or_not_at_all);
  if (!only_hub.is_held()) fail("another hub serves '{}' already", default_store().string());
  Hub hub(store, options);
  const http::Server server(options.listen, std::bind_front(&Hub::answer, &hub));
  std::string text = fmt::format("The hub is at {}\n", server.url());
  if (list_keys(store).empty()) {
    text +=
        fmt::format("Sign in there, or with `planish login {}`, by this key. It is shown only once:\n{}\n",
                    server.url(), create_key(store, "admin", ""));
  }
  announce(text);
  const std::string& host = options.listen.host;
  if (options.listen.certificate.empty() && host != "localhost" && host != "::1" && !host.starts_with("127."))
    progress.note("without --tls-cert and --tls-key, keys and models cross the network unencrypted");
  store.sweep();
  for (int tick = 1; !progress.is_cancelled(); ++tick) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    try {
      if (tick % 10 == 0) hub.queue().tidy();
    } catch (const Error& error) {
      progress.note(error.what());
    }
  }
}

}  // namespace planish
