#include "tracking/api_parts.h"

namespace planish {

std::string answer_tracking(RunStore& store, std::string_view endpoint, const Json& request,
                            std::string_view user) {
  static const Endpoints endpoints = [] {
    Endpoints all = project_endpoints();
    all.merge(run_endpoints());
    all.merge(reading_endpoints());
    return all;
  }();
  const auto found = endpoints.find(endpoint);
  if (found == endpoints.end())
    http::refuse(http::no_endpoint, "the hub does not have MLflow's '{}'", endpoint);
  return found->second({store, request, user});
}

bool is_lookup(std::string_view endpoint) {
  return endpoint.ends_with("/get") || endpoint.ends_with("/get-by-name") ||
         endpoint.ends_with("/get-history");
}

}  // namespace planish
