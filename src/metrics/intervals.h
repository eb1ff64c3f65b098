#pragma once

#include <span>

#include "metrics/metric.h"

namespace planish {

/// The mean, with Student's interval.
Interval mean_interval(std::span<const double> values);

/// Wilson's interval of a proportion.
Interval proportion_interval(double hits, double samples);

/// Bonett and Price's adjusted Wald interval for the difference of paired proportions, in points.
Interval paired_drop(double only_reference_right, double only_build_right, double samples);

/// A figure of the samples, each counted as often as its weight says.
using Statistic = std::function<double(std::span<const double> weights)>;

/// The figure, with the percentile interval of seeded draws with replacement.
Interval bootstrap(size_t samples, const Statistic& statistic);

/// For a noisy figure that is only to overrule a smooth one: the value less about a standard error.
Interval discounted(const Interval& interval);

/// The larger of each part.
Interval larger(const Interval& a, const Interval& b);

/// Each part, kept between `least` and 100 points.
Interval within_points(const Interval& interval, double least = 0);

}  // namespace planish
