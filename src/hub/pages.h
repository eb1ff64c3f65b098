#pragma once

#include "tracking/store.h"

namespace planish {

/// A file of the web pages. They hold no data, so they need no key.
http::Response page(std::string_view path);

/// As JSON, with their counts of runs.
std::string list_projects(RunStore& store);

}  // namespace planish
