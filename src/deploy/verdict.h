#pragma once

#include "deploy/report.h"

namespace planish {

/// Takes the search's builds in their order, and returns the first that keeps the budget on the held-out
/// samples and whose kernels compute what their Q/DQ nodes say. The float build always does.
Delivery choose_delivery(const Bench& bench, const SearchResult& search, Referee& held_out, double max_drop,
                         Progress& progress);

}  // namespace planish
