#include "quant/ranges.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace planish {
namespace {

constexpr auto method_names = std::to_array<std::string_view>({"minmax", "percentile", "entropy", "mse"});

double steps_of(const RangeOptions& options) { return (1 << options.bits) - 1; }

Range shaped(Range range, const RangeOptions& options) {
  if (!options.centred && (!options.symmetric || range.low == 0)) return range;
  const float reach = std::max(-range.low, range.high);
  return {-reach, reach};
}

Range percentile_range(const Statistics& statistics, const Range& full, double percentile) {
  const auto allowed =
      static_cast<uint64_t>(static_cast<double>(statistics.count()) * (100 - percentile) / 100);
  const auto first_kept = [&](auto&& bins) -> std::optional<Range> {
    uint64_t dropped = 0;
    for (const Bin& bin : bins) {
      dropped += bin.count;
      if (dropped > allowed) return bin.edges();
    }
    return std::nullopt;
  };
  const auto lowest = first_kept(statistics.bins);
  const auto highest = first_kept(statistics.bins | std::views::reverse);
  // In a tensor that is nearly all zeros, the few other values are the signal.
  if (!lowest || !highest) return full;
  return {std::clamp(lowest->low, full.low, 0.0F), std::clamp(highest->high, 0.0F, full.high)};
}

// How far the last few values of one side lie apart. `bins` start at that side, whose sign is given.
double tail_spread(const auto& bins, double extreme, float sign) {
  constexpr uint64_t few = 16;
  uint64_t count = 0;
  for (const Bin& bin : bins) {
    count += bin.count;
    if (count >= few)
      return std::min(extreme / 5, extreme - std::max(sign * bin.edges().low, sign * bin.edges().high));
  }
  return extreme / 5;
}

// Answers how much squared error a range would cause, in time that does not depend on the number of bins.
class SquaredError {
 public:
  SquaredError(const Statistics& statistics, const Range& seen, double steps)
      : seen_(seen),
        low_spread_(tail_spread(statistics.bins, -seen.low, -1)),
        high_spread_(tail_spread(statistics.bins | std::views::reverse, seen.high, 1)),
        steps_(steps),
        sums_(1) {
    for (const Bin& bin : statistics.bins) {
      const auto [low, high] = bin.edges();
      const double centre =
          std::clamp<double>(std::midpoint(low, high), statistics.extremes.low, statistics.extremes.high);
      const auto count = static_cast<double>(bin.count);
      const Moments& last = sums_.back();
      centres_.push_back(centre);
      sums_.push_back(
          {last.count + count, last.sum + count * centre, last.squares + count * centre * centre});
    }
  }

  double operator()(const Range& wanted) const {
    const double step = (static_cast<double>(wanted.high) - wanted.low) / steps_;
    // Zero has a code, so the ends move by up to half a step. That may be much of SiLU's negative side.
    const double shift = wanted.low == -wanted.high ? 0 : std::remainder(wanted.low, step);
    const double low = wanted.low - shift;
    const double high = wanted.high - shift;
    const size_t first = position(low - step / 2);
    const size_t last = position(high + step / 2);
    Moments errors;
    add_errors(errors, low, 0, first);
    add_errors(errors, high, last, centres_.size());
    // Values crowd around zero, so their errors are not spread evenly over a step as the others' are.
    constexpr int exact_codes = 3;
    double rounded = between(first, last).count;
    size_t start = std::clamp(position((-exact_codes - 0.5) * step), first, last);
    for (int code = -exact_codes; code <= exact_codes; ++code) {
      const size_t end = std::clamp(position((code + 0.5) * step), first, last);
      add_errors(errors, code * step, start, end);
      rounded -= between(std::exchange(start, end), end).count;
    }
    // Sums and pools average noise away, but not an error that the values have in common.
    constexpr double common_weight = 16;
    return errors.squares + rounded * step * step / 12 +
           common_weight * errors.sum * errors.sum / sums_.back().count +
           unseen(-seen_.low, low_spread_, -wanted.low) + unseen(seen_.high, high_spread_, wanted.high);
  }

 private:
  struct Moments {
    double count = 0;
    double sum = 0;
    double squares = 0;
  };

  // As many new samples would hold one value past the extreme, by an exponentially distributed distance. That
  // only counts in a small tensor, such as a pooled one, whose range it widens.
  static double unseen(double extreme, double distance, double end) {
    if (distance <= 0) return 0;
    if (end > extreme) return 2 * distance * distance * std::exp((extreme - end) / distance);
    return std::pow(extreme + distance - end, 2) + distance * distance;
  }

  size_t position(double value) const { return std::ranges::lower_bound(centres_, value) - centres_.begin(); }
  Moments between(size_t first, size_t last) const {
    const Moments &a = sums_[first], &b = sums_[last];
    return {b.count - a.count, b.sum - a.sum, b.squares - a.squares};
  }
  // Of values that all become `point`.
  void add_errors(Moments& errors, double point, size_t first, size_t last) const {
    const Moments values = between(first, last);
    errors.sum += values.sum - point * values.count;
    errors.squares += values.squares - 2 * point * values.sum + point * point * values.count;
  }

  Range seen_;
  double low_spread_;
  double high_spread_;
  double steps_;
  std::vector<double> centres_;
  std::vector<Moments> sums_;
};

Range mse_range(const Statistics& statistics, const Range& full, const RangeOptions& options) {
  const SquaredError error(statistics, full, steps_of(options));
  Range best = full;
  double least = error(shaped(best, options));
  const auto shrink = [&](bool low, bool high) {
    const Range start = best;
    // From twice the full range down to a thousandth of it.
    for (int step = -34; step < 342; ++step) {
      const float share = std::pow(0.98F, static_cast<float>(step));
      const Range range{low ? full.low * share : start.low, high ? full.high * share : start.high};
      if (const double found = error(shaped(range, options)); found < least) {
        least = found;
        best = range;
      }
    }
  };
  shrink(true, true);
  for (int round = 0; round < 2 && !options.symmetric; ++round) {
    shrink(false, true);
    shrink(true, false);
  }
  return best;
}

// The magnitudes on an even grid from 0 to `reach`. A bin that spans several cells is spread over them.
std::vector<double> even_histogram(const Statistics& statistics, double reach, size_t cell_count) {
  std::vector<double> cells(cell_count);
  const double cells_per_unit = static_cast<double>(cell_count) / reach;
  const auto cell_of = [&](float edge) {
    return static_cast<size_t>(std::min(std::abs(edge) * cells_per_unit, cell_count - 1.0));
  };
  for (const Bin& bin : statistics.bins) {
    const auto [first, last] = std::minmax({cell_of(bin.edges().low), cell_of(bin.edges().high)});
    for (size_t cell = first; cell <= last; ++cell)
      cells[cell] += static_cast<double>(bin.count) / (last - first + 1.0);
  }
  return cells;
}

// From the histogram, with its clipped tail piled on the last kept cell, to the kept part at `levels` levels.
double divergence(const std::vector<double>& cells, size_t kept, size_t levels) {
  const double total = std::reduce(cells.begin(), cells.end());
  const double tail = std::reduce(cells.begin() + kept, cells.end());
  if (tail >= total) return INFINITY;
  double sum = 0;
  for (size_t level = 0; level < levels; ++level) {
    const auto part =
        std::span(cells).subspan(level * kept / levels, (level + 1) * kept / levels - level * kept / levels);
    const auto occupied = std::ranges::count_if(part, [](double count) { return count > 0; });
    const double mean =
        occupied == 0 ? 1e-3 : std::reduce(part.begin(), part.end()) / static_cast<double>(occupied);
    for (const double& count : part) {
      const double share = (count + (&count == &cells[kept - 1] ? tail : 0)) / total;
      if (share > 0) sum += share * std::log(share / (mean / (total - tail)));
    }
  }
  return sum;
}

Range entropy_range(const Statistics& statistics, const Range& full, const RangeOptions& options) {
  constexpr size_t cell_count = 2048;
  const float reach = std::max(-full.low, full.high);
  std::vector<double> cells = even_histogram(statistics, reach, cell_count);
  // A spike at zero survives any range, and would otherwise pull the threshold down to resolve it.
  cells[0] = std::min(cells[0], cells[1]);
  Range best = full;
  double least = INFINITY;
  for (size_t kept = cell_count; kept >= 256; kept -= 16) {
    const float threshold = reach * static_cast<float>(kept) / cell_count;
    const Range range = shaped({std::max(full.low, -threshold), std::min(full.high, threshold)}, options);
    const auto levels =
        static_cast<size_t>(steps_of(options) * threshold / (static_cast<double>(range.high) - range.low)) +
        1;
    if (const double found = divergence(cells, kept, levels); found < least) {
      least = found;
      best = range;
    }
  }
  // Divergence is blind to how far a clipped value moves. On a few distinct values it would cut off most of
  // them.
  const Range floor = percentile_range(statistics, full, 99);
  return {std::min(best.low, floor.low), std::max(best.high, floor.high)};
}

}  // namespace

std::string_view to_string(RangeMethod method) { return method_names.at(static_cast<size_t>(method)); }

RangeMethod parse_range_method(std::string_view name) {
  const auto found = std::ranges::find(method_names, name);
  if (found == method_names.end())
    fail<UsageError>("method '{}' is not one of: {}", name, fmt::join(method_names, ", "));
  return static_cast<RangeMethod>(found - method_names.begin());
}

Range choose_range(const Statistics& statistics, const RangeOptions& options, const Range& bounds) {
  Range range{std::min(statistics.extremes.low, 0.0F), std::max(statistics.extremes.high, 0.0F)};
  if (range.low == range.high) return range;
  switch (options.method) {
    case RangeMethod::minmax:
      break;
    case RangeMethod::percentile:
      range = percentile_range(statistics, range, options.percentile);
      break;
    case RangeMethod::entropy:
      range = entropy_range(statistics, range, options);
      break;
    case RangeMethod::mse:
      range = mse_range(statistics, range, options);
      range = {std::max(range.low, bounds.low), std::min(range.high, bounds.high)};
      break;
  }
  return shaped(range, options);
}

}  // namespace planish
