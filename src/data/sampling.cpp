#include "data/sampling.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <unordered_map>

#include "base/error.h"

namespace planish {

std::vector<size_t> draw_samples(const std::vector<Candidate>& candidates, size_t limit, uint64_t seed,
                                 size_t skip) {
  std::vector<size_t> order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  if (limit == 0 && skip == 0) return order;

  // The standard fixes this engine's numbers, but not those of std::shuffle or the distributions.
  std::mt19937_64 random(seed);
  for (size_t size = order.size(); size > 1; --size) std::swap(order[size - 1], order[random() % size]);

  // Ordering the groups by a draw of their own keeps large ones from coming first.
  struct Turn {
    size_t round;
    uint64_t place;
    auto operator<=>(const Turn&) const = default;
  };
  std::unordered_map<int64_t, Turn> next_turn;
  std::vector<Turn> turns(order.size());
  for (const size_t index : order) {
    Turn& next = next_turn.try_emplace(candidates[index].group, Turn{0, random()}).first->second;
    turns[index] = next;
    ++next.round;
  }
  std::ranges::sort(order, {}, [&](size_t index) { return std::pair(turns[index], index); });

  std::vector<size_t> drawn;
  size_t samples = 0;
  for (const size_t index : order) {
    samples += candidates[index].samples;
    const bool first = index == order.front();
    if (skip > 0 && (first || samples <= skip)) continue;
    if (limit > 0 && !first && samples - skip > limit) break;
    drawn.push_back(index);
  }
  std::ranges::sort(drawn);
  return drawn;
}

std::vector<size_t> draw_samples(const std::vector<Candidate>& candidates, const DataOptions& options) {
  std::vector<size_t> drawn = draw_samples(candidates, options.limit, options.seed, options.skip);
  if (drawn.empty())
    fail("'{}' has no samples left after the first {}", options.source.string(), options.skip);
  return drawn;
}

}  // namespace planish
