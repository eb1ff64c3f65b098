#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/error.h"
#include "base/files.h"
#include "base/progress.h"

// HTTP and TLS, without the library's header. Errors travel in MLflow's form.

namespace planish::http {

using Sink = std::function<void(std::string_view piece)>;

/// A request that is wrong, or that the caller may not make.
class Refusal : public Error {
 public:
  Refusal(int status, std::string code, const std::string& message)
      : Error(message), status(status), code(std::move(code)) {}
  int status;
  std::string code;
};

/// There was no answer, or one that says to try again later.
class Unreachable : public Error {
 public:
  using Error::Error;
};

struct Cause {
  int status;
  const char* code;
};
inline constexpr Cause invalid{400, "INVALID_PARAMETER_VALUE"};
inline constexpr Cause taken{400, "RESOURCE_ALREADY_EXISTS"};
inline constexpr Cause unauthenticated{401, "UNAUTHENTICATED"};
inline constexpr Cause forbidden{403, "PERMISSION_DENIED"};
inline constexpr Cause missing{404, "RESOURCE_DOES_NOT_EXIST"};
inline constexpr Cause no_endpoint{404, "ENDPOINT_NOT_FOUND"};
inline constexpr Cause too_large{413, "INVALID_PARAMETER_VALUE"};

template <typename... Args>
[[noreturn]] void refuse(Cause cause, fmt::format_string<Args...> message, Args&&... args) {
  throw Refusal(cause.status, cause.code, fmt::format(message, std::forward<Args>(args)...));
}

struct Request {
  std::string_view method;
  /// Decoded.
  std::string_view path;
  const std::multimap<std::string, std::string>& query;
  std::function<std::string(const std::string& name)> header;
  /// Hands over the body as it arrives, and refuses one of more than `most_bytes`.
  std::function<void(size_t most_bytes, const Sink&)> read;
};

struct Response {
  std::string body;
  std::string type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
  /// Either takes the place of `body`. The function is called until it returns nothing.
  std::shared_ptr<const InputFile> file;
  std::function<std::string()> next_piece;
};

struct ServerOptions {
  std::string host = "127.0.0.1";
  /// 0 takes a free one.
  int port = 0;
  Path certificate;
  Path private_key;
};

class Server {
 public:
  /// Binds the port. `handler` is called on many threads.
  Server(const ServerOptions& options, std::function<Response(const Request&)> handler);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Waits for the requests that are being answered.
  ~Server();

  const std::string& url() const { return url_; }

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::string url_;
};

struct Address {
  /// With the scheme, and perhaps a path that all requests start with.
  std::string url;
  std::string key;
  /// The certificate to trust, if not those of the system.
  Path authority;
};

/// Keeps its connection open, and makes one call at a time. Each throws Refusal or Unreachable.
class Client {
 public:
  explicit Client(const Address& address, double timeout_seconds = 30);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  std::string get(const std::string& target);
  std::string post(const std::string& target, const std::string& json);
  // These advance `progress` by the bytes that they move.
  void put(const std::string& target, const InputFile& file, Progress& progress);
  void put(const std::string& target, std::string_view bytes, Progress& progress);
  void download(const std::string& target, const Sink& sink, Progress& progress);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// For a path or a query's value; slashes stay.
std::string escaped(std::string_view text);

}  // namespace planish::http
