#pragma once

#include "deploy/report.h"

namespace planish {

/// Takes the search's builds in their order, and returns the first that keeps the budget on the held-out
/// samples and whose kernels compute what their Q/DQ nodes say. The float build always does.
Delivery choose_delivery(const Bench& bench, const SearchResult& search, Referee& held_out, double max_drop,
                         Progress& progress);

/// Records the result on the user's evaluation samples. They choose nothing, but if they show that the budget
/// does not hold on them, the verdict says so.
void add_evaluation(Delivery& delivery, Assessment evaluation, double max_drop);

}  // namespace planish
