#pragma once

#include "http/http.h"

namespace planish {

struct HubOptions {
  http::ServerOptions listen{.port = 8765};
  double lease_seconds = 30;
  double largest_artifact_gb = 20;
};

/// Serves the store of $PLANISH_HOME until `progress` is cancelled. `announce` gets what to tell the user at
/// the start.
void serve_hub(const HubOptions& options, const std::function<void(const std::string&)>& announce,
               Progress& progress);

}  // namespace planish
