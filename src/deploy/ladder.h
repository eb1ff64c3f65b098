#pragma once

#include <cstddef>
#include <vector>

namespace planish {

/// What each unit of a model costs in time and in accuracy.
struct Tradeoffs {
  struct Unit {
    double float_ms = 0;
    double int8_ms = 0;
    /// What it adds to the loss in INT8.
    double sensitivity = 0;
    /// Otherwise it keeps `starts_in_int8`.
    bool free = true;
    bool starts_in_int8 = true;
  };
  /// Time that is spent if exactly one of two units is INT8.
  struct Conversion {
    size_t a;
    size_t b;
    double ms;
  };

  std::vector<Unit> units;
  std::vector<Conversion> conversions;
  /// Otherwise the times only give an order, and have no unit.
  bool is_measured = true;
};

/// For each unit, whether it is INT8.
using Choice = std::vector<bool>;

double predicted_ms(const Tradeoffs& tradeoffs, const Choice& choice);

/// The choice with the least time plus `price` times the loss. It is exact: a minimum cut.
Choice cheapest_choice(const Tradeoffs& tradeoffs, double price);

/// Choices from the fastest to the most accurate. Each has fewer INT8 units than the one before and is
/// predicted to be slower, and all are predicted to be faster than float.
std::vector<Choice> make_ladder(const Tradeoffs& tradeoffs);

}  // namespace planish
