// The one file that includes the library, which is slow to compile.
#include "http/http.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#define CPPHTTPLIB_LISTEN_BACKLOG 256
#define CPPHTTPLIB_SEND_FLAGS MSG_NOSIGNAL
#include <httplib.h>

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace planish::http {
namespace {

constexpr size_t piece_bytes = size_t{256} << 10;

/// Keeps exceptions out of the library's callbacks.
class Guard {
 public:
  template <typename Call>
  bool operator()(const Call& call) {
    try {
      call();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_;
  }
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  std::exception_ptr thrown_;
};

void send_piece(const InputFile& file, size_t offset, size_t length, httplib::DataSink& sink) {
  std::string piece(std::min(length, piece_bytes), '\0');
  file.read(offset, std::as_writable_bytes(std::span(piece)));
  if (!sink.write(piece.data(), piece.size())) throw Unreachable("the connection closed during a transfer");
}

void read_body(const httplib::Request& request, const httplib::ContentReader& reader, size_t most_bytes,
               const Sink& sink) {
  const auto require_fit = [&](size_t bytes) {
    if (bytes > most_bytes) refuse(too_large, "this request may have at most {} bytes", most_bytes);
  };
  require_fit(request.get_header_value_u64("Content-Length"));
  if (request.is_multipart_form_data()) refuse(invalid, "send the bytes as they are, not as a form");
  size_t total = 0;
  Guard guard;
  const bool is_whole = reader([&](const char* bytes, size_t size) {
    return guard([&] {
      require_fit(total += size);
      sink({bytes, size});
    });
  });
  guard.rethrow();
  if (!is_whole) refuse(invalid, "the request was cut short");
}

void write_response(Response found, httplib::Response& response) {
  for (const auto& [name, value] : found.headers) response.set_header(name, value);
  if (found.file && found.file->size() > 0) {
    response.set_content_provider(found.file->size(), found.type,
                                  [file = found.file](size_t offset, size_t length, httplib::DataSink& sink) {
                                    return Guard()([&] { send_piece(*file, offset, length, sink); });
                                  });
  } else if (found.next_piece) {
    response.set_chunked_content_provider(
        found.type, [next = std::move(found.next_piece)](size_t, httplib::DataSink& sink) {
          std::string piece;
          if (!Guard()([&] { piece = next(); })) return false;
          if (piece.empty()) sink.done();
          return piece.empty() || sink.write(piece.data(), piece.size());
        });
  } else {
    response.set_content(std::move(found.body), found.type);
  }
}

void write_error(int status, std::string_view code, std::string_view message, httplib::Response& response) {
  response.status = status;
  response.set_content(to_text({{"error_code", code}, {"message", message}}), "application/json");
}

}  // namespace

struct Server::State {
  std::unique_ptr<httplib::Server> server;
  std::jthread listener;
};

Server::Server(const ServerOptions& options, std::function<Response(const Request&)> handler)
    : state_(std::make_unique<State>()) {
  const bool is_secure = !options.certificate.empty();
  state_->server = is_secure
                       ? std::make_unique<httplib::SSLServer>(InputFile(options.certificate).path().c_str(),
                                                              InputFile(options.private_key).path().c_str())
                       : std::make_unique<httplib::Server>();
  httplib::Server& server = *state_->server;
  if (!server.is_valid())
    fail("'{}' and '{}' are not a certificate and its key, in PEM", options.certificate.string(),
         options.private_key.string());
  const auto answer = [handler = std::move(handler)](const httplib::Request& request,
                                                     httplib::Response& response,
                                                     const httplib::ContentReader* reader) {
    bool is_read = !reader;
    const auto read = [&](size_t most_bytes, const Sink& sink) {
      if (reader) read_body(request, *reader, most_bytes, sink);
      is_read = true;
    };
    const auto header = [&](const std::string& name) { return request.get_header_value(name); };
    try {
      write_response(handler({request.method, request.path, request.params, header, read}), response);
    } catch (const Refusal& refusal) {
      write_error(refusal.status, refusal.code, refusal.what(), response);
    } catch (const std::exception& error) {
      write_error(500, "INTERNAL_ERROR", error.what(), response);
    }
    response.set_header("X-Content-Type-Options", "nosniff");
    // What is left of the body must not pass for the next request.
    if (!is_read) response.set_header("Connection", "close");
  };
  const std::string all = R"([\s\S]*)";
  const auto with_body = [answer](const httplib::Request& request, httplib::Response& response,
                                  const httplib::ContentReader& reader) {
    answer(request, response, &reader);
  };
  const auto without_body = [answer](const httplib::Request& request, httplib::Response& response) {
    answer(request, response, nullptr);
  };
  server.Get(all, without_body).Delete(all, without_body).Post(all, with_body).Put(all, with_body);
  // The library would hold such a body in memory, before anyone has looked at the key.
  server.set_pre_routing_handler([](const httplib::Request& request, httplib::Response& response) {
    const bool has_body =
        request.get_header_value_u64("Content-Length") > 0 || request.has_header("Transfer-Encoding");
    if (request.method == "POST" || request.method == "PUT" ||
        (!has_body && (request.method == "GET" || request.method == "HEAD" || request.method == "DELETE")))
      return httplib::Server::HandlerResponse::Unhandled;
    write_error(405, "BAD_REQUEST", "use GET or DELETE without a body, or POST or PUT", response);
    response.set_header("Connection", "close");
    return httplib::Server::HandlerResponse::Handled;
  });
  // Each open connection has a thread. The library's own option would let two servers share a port.
  server.new_task_queue = [] { return new httplib::ThreadPool(8, 512); };
  server.set_socket_options(
      [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  server.set_tcp_nodelay(true).set_keep_alive_max_count(100'000).set_payload_max_length(SIZE_MAX);
  server.set_read_timeout(60).set_write_timeout(60);
  const int port = options.port == 0                                 ? server.bind_to_any_port(options.host)
                   : server.bind_to_port(options.host, options.port) ? options.port
                                                                     : -1;
  if (port < 0)
    fail("cannot listen on port {} of {}: it is in use, or not this machine's", options.port, options.host);
  url_ = fmt::format("http{}://{}:{}", is_secure ? "s" : "",
                     options.host.find(':') == std::string::npos ? options.host : "[" + options.host + "]",
                     port);
  state_->listener = std::jthread([&server] { server.listen_after_bind(); });
  server.wait_until_ready();
}

Server::~Server() { state_->server->stop(); }

struct Client::State {
  std::string url;
  std::string prefix;
  httplib::Client client;

  std::string body_of(const httplib::Result& result, std::string body) const {
    if (!result)
      throw Unreachable(fmt::format("cannot reach {}: {}", url, httplib::to_string(result.error())));
    if (result->status == 200) return body;
    const Json error = Json::parse(body, nullptr, false);
    const auto field = [&](const char* key, std::string otherwise) {
      return error.is_object() && error.contains(key) && error[key].is_string()
                 ? error[key].get<std::string>()
                 : std::move(otherwise);
    };
    const std::string message =
        field("message", fmt::format("{} answers with status {}", url, result->status));
    if (result->status >= 500 || result->status == 408 || result->status == 429) throw Unreachable(message);
    throw Refusal(result->status, field("error_code", ""), message);
  }
  std::string body_of(httplib::Result result) const {
    return body_of(result, result ? std::move(result->body) : "");
  }

  void put(const std::string& target, size_t size,
           const std::function<void(size_t, size_t, httplib::DataSink&)>& send, Progress& progress) {
    Guard guard;
    const auto provide = [&](size_t offset, size_t length, httplib::DataSink& sink) {
      return guard([&] {
        send(offset, std::min(length, piece_bytes), sink);
        progress.advance(std::min(length, piece_bytes));
      });
    };
    auto result = client.Put(prefix + target, size, provide, "application/octet-stream");
    guard.rethrow();
    body_of(std::move(result));
  }
};

Client::Client(const Address& address, double timeout_seconds) {
  std::smatch parts;
  if (address.url.size() > 2000 ||
      !std::regex_match(address.url, parts,
                        std::regex(R"((http(s?)://(?:[\w.-]+|\[[\w:]+\])(?::\d{1,5})?)(/[^?#\s]*?)?/*)")))
    fail<UsageError>("'{}' is not the address of a server; write http://HOST:PORT or https://HOST:PORT",
                     address.url);
  // OpenSSL writes to its socket without MSG_NOSIGNAL.
  if (parts[2].length() > 0) std::signal(SIGPIPE, SIG_IGN);
  state_ =
      std::make_unique<State>(address.url, parts[3] == "/" ? "" : parts[3].str(), httplib::Client(parts[1]));
  httplib::Client& client = state_->client;
  const std::chrono::milliseconds timeout(static_cast<int64_t>(1000 * timeout_seconds));
  client.set_connection_timeout(std::min(timeout, std::chrono::milliseconds(3000)));
  client.set_read_timeout(timeout);
  client.set_write_timeout(timeout);
  client.set_keep_alive(true);
  client.set_tcp_nodelay(true);
  client.set_path_encode(false);
  client.set_payload_max_length(SIZE_MAX);
  if (!address.key.empty()) client.set_bearer_token_auth(address.key);
  if (!address.authority.empty()) client.set_ca_cert_path(address.authority);
}

Client::~Client() = default;

std::string Client::get(const std::string& target) {
  return state_->body_of(state_->client.Get(state_->prefix + target));
}

std::string Client::post(const std::string& target, const std::string& json) {
  return state_->body_of(state_->client.Post(state_->prefix + target, json, "application/json"));
}

void Client::put(const std::string& target, const InputFile& file, Progress& progress) {
  state_->put(target, file.size(), std::bind_front(send_piece, std::cref(file)), progress);
}

void Client::put(const std::string& target, std::string_view bytes, Progress& progress) {
  const auto send = [&](size_t offset, size_t length, httplib::DataSink& sink) {
    sink.write(bytes.substr(offset).data(), length);
  };
  state_->put(target, bytes.size(), send, progress);
}

void Client::download(const std::string& target, const Sink& sink, Progress& progress) {
  Guard guard;
  bool is_file = false;
  std::string error;
  const auto result = state_->client.Get(
      state_->prefix + target,
      [&](const httplib::Response& response) { return is_file = response.status == 200, true; },
      [&](const char* bytes, size_t size) {
        return guard([&] {
          if (!is_file) return void(error.append(bytes, size));
          sink({bytes, size});
          progress.advance(size);
        });
      });
  guard.rethrow();
  state_->body_of(result, error);
}

std::string escaped(std::string_view text) {
  std::string spelled;
  for (const unsigned char c : text) {
    const bool is_plain =
        std::isalnum(c) || std::string_view("-._~/").find(static_cast<char>(c)) != std::string_view::npos;
    spelled += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return spelled;
}

}  // namespace planish::http
