#include "deploy/ladder.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace planish {
namespace {

// Edmonds and Karp's maximum flow.
class Network {
 public:
  explicit Network(size_t size) : capacities_(size) {}

  void add(size_t from, size_t to, double capacity) {
    capacities_[from][to] += capacity;
    capacities_[to][from] += 0;
  }

  /// The nodes on the source's side of a minimum cut.
  std::vector<bool> cut(size_t source, size_t sink) {
    while (true) {
      std::vector<bool> reached(capacities_.size());
      std::vector<size_t> before(capacities_.size());
      reached[source] = true;
      std::vector<size_t> queue{source};
      for (size_t next = 0; next < queue.size() && !reached[sink]; ++next) {
        for (const auto& [node, capacity] : capacities_[queue[next]]) {
          if (reached[node] || capacity <= 0) continue;
          reached[node] = true;
          before[node] = queue[next];
          queue.push_back(node);
        }
      }
      if (!reached[sink]) return reached;
      double flow = INFINITY;
      for (size_t node = sink; node != source; node = before[node])
        flow = std::min(flow, capacities_[before[node]][node]);
      for (size_t node = sink; node != source; node = before[node]) {
        capacities_[before[node]][node] -= flow;
        capacities_[node][before[node]] += flow;
      }
    }
  }

 private:
  std::vector<std::map<size_t, double>> capacities_;
};

}  // namespace

double predicted_ms(const Tradeoffs& tradeoffs, const Choice& choice) {
  double time = 0;
  for (size_t unit = 0; unit < choice.size(); ++unit)
    time += choice[unit] ? tradeoffs.units[unit].int8_ms : tradeoffs.units[unit].float_ms;
  for (const auto& [a, b, ms] : tradeoffs.conversions) time += choice[a] != choice[b] ? ms : 0;
  return time;
}

Choice cheapest_choice(const Tradeoffs& tradeoffs, double price) {
  const size_t int8_side = tradeoffs.units.size();
  const size_t float_side = int8_side + 1;
  Network network(float_side + 1);
  for (size_t index = 0; index < tradeoffs.units.size(); ++index) {
    const Tradeoffs::Unit& unit = tradeoffs.units[index];
    const double fixed = unit.starts_in_int8 ? INFINITY : -INFINITY;
    const double saving = unit.free ? unit.float_ms - unit.int8_ms - price * unit.sensitivity : fixed;
    if (saving > 0) {
      network.add(int8_side, index, saving);
    } else {
      network.add(index, float_side, -saving);
    }
  }
  for (const auto& [a, b, ms] : tradeoffs.conversions) {
    network.add(a, b, ms);
    network.add(b, a, ms);
  }
  Choice choice = network.cut(int8_side, float_side);
  choice.resize(tradeoffs.units.size());
  return choice;
}

std::vector<Choice> make_ladder(const Tradeoffs& tradeoffs) {
  const auto& units = tradeoffs.units;
  const double float_ms = predicted_ms(tradeoffs, Choice(units.size()));
  double total_sensitivity = 1e-30;
  for (const Tradeoffs::Unit& unit : units) total_sensitivity += unit.sensitivity;

  // As the price of loss rises, units only ever leave INT8. Those that leave together go one at a time.
  std::vector<Choice> steps{cheapest_choice(tradeoffs, 0)};
  for (int rise = -30; rise <= 60; ++rise) {
    const Choice next = cheapest_choice(tradeoffs, float_ms / total_sensitivity * std::pow(1.25, rise));
    std::vector<size_t> leaving;
    for (size_t unit = 0; unit < units.size(); ++unit) {
      if (steps.back()[unit] && !next[unit]) leaving.push_back(unit);
    }
    std::ranges::stable_sort(leaving, std::greater(), [&](size_t unit) { return units[unit].sensitivity; });
    for (const size_t unit : leaving) {
      steps.push_back(steps.back());
      steps.back()[unit] = false;
    }
  }

  std::vector<Choice> ladder;
  double slowest = float_ms;
  for (size_t index = steps.size(); index-- > 0;) {
    if (const double time = predicted_ms(tradeoffs, steps[index]); time < slowest) {
      slowest = time;
      ladder.push_back(std::move(steps[index]));
    }
  }
  std::ranges::reverse(ladder);
  return ladder;
}

}  // namespace planish
