#pragma once

#include <optional>

#include "base/json.h"
#include "http/http.h"

namespace planish {

/// The server of $PLANISH_HUB_URL and $PLANISH_HUB_KEY, or else of `planish login`. Empty if there is none.
std::optional<http::Address> logged_in_hub();
/// Without an address, it logs out.
void save_login(const std::optional<http::Address>& address);

/// What speaks MLflow's protocol: the embedded store, a hub, or MLflow itself. For one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  /// `endpoint` is as "runs/create".
  virtual Json call(const std::string& endpoint, const Json& request) = 0;
  // Addresses are PROJECT/RUN/artifacts/PATH.
  virtual void upload(const std::string& address, const InputFile& file, Progress& progress) = 0;
  virtual void download(const std::string& address, const http::Sink& sink, Progress& progress) = 0;
  virtual Json list(const std::string& address) = 0;

  /// All pages of a search, up to `most` entries of the reply's member `name`.
  std::vector<Json> search(const std::string& endpoint, Json request, const char* name, size_t most);
  /// Of the run's artifacts, without a final slash.
  std::string artifacts_of(const std::string& run);
};

/// The embedded store if there is no address.
std::unique_ptr<Backend> open_backend(const std::optional<http::Address>& hub, double timeout_seconds = 30);

}  // namespace planish
