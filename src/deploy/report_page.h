#pragma once

#include "base/json.h"

namespace planish {

/// report.html: one file that holds the report and all that it takes to show it.
std::string report_page(const Json& report);

}  // namespace planish
