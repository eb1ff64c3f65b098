#include "deploy/ladder.h"

#include <random>

#include "deploy/units.h"
#include "support/quantization.h"

namespace planish {
namespace {

using testing::ElementsAre;

Tradeoffs random_tradeoffs(std::mt19937& random, size_t size) {
  std::uniform_real_distribution<double> number(0, 1);
  Tradeoffs tradeoffs;
  for (size_t unit = 0; unit < size; ++unit) {
    tradeoffs.units.push_back(
        {2 * number(random), number(random), number(random), random() % 5 != 0, random() % 2 == 0});
    if (unit > 0) tradeoffs.conversions.push_back({random() % unit, unit, number(random) / 2});
  }
  return tradeoffs;
}

double cost(const Tradeoffs& tradeoffs, const Choice& choice, double price) {
  double total = predicted_ms(tradeoffs, choice);
  for (size_t index = 0; index < choice.size(); ++index) {
    const Tradeoffs::Unit& unit = tradeoffs.units[index];
    if (!unit.free && choice[index] != unit.starts_in_int8) return INFINITY;
    total += choice[index] ? price * unit.sensitivity : 0;
  }
  return total;
}

TEST(Ladder, TheCheapestChoiceIsTheBestOfAll) {
  constexpr size_t size = 7;
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Tradeoffs tradeoffs = random_tradeoffs(random, size);
    const double price = trial % 3;
    double least = INFINITY;
    for (size_t bits = 0; bits < 1U << size; ++bits) {
      Choice choice(size);
      for (size_t unit = 0; unit < size; ++unit) choice[unit] = (bits >> unit & 1) != 0;
      least = std::min(least, cost(tradeoffs, choice, price));
    }
    EXPECT_NEAR(cost(tradeoffs, cheapest_choice(tradeoffs, price), price), least, 1e-9) << trial;
  }
}

TEST(Ladder, GivesUpTheWorstBargainFirstAndStopsShortOfFloat) {
  const Tradeoffs tradeoffs{{{4, 1, 1}, {4, 1, 30}, {1, 2, 0}, {4, 1, 5}}};
  EXPECT_THAT(make_ladder(tradeoffs),
              ElementsAre(Choice{true, true, false, true}, Choice{true, false, false, true},
                          Choice{true, false, false, false}));
}

TEST(Ladder, ASlowUnitStaysInInt8WhereConvertingCostsMore) {
  const Tradeoffs tradeoffs{{{4, 1, 0}, {1, 2, 0}, {4, 1, 0}}, {{0, 1, 0.6}, {1, 2, 0.6}}};
  EXPECT_THAT(cheapest_choice(tradeoffs, 0), ElementsAre(true, true, true));
}

TEST(Units, TakeTheTimesOfWhatTheRuntimeMadeOfTheirNodes) {
  const Quantizable model(R"(g (float[1,2,4,4] x, float[2,2,1,1] A, float[2,2,1,1] B) => (float[1,2,4,4] y) {
      [first] a = Conv(x, A) [act] soft = Elu(a) [second] b = Conv(soft, B) [sum] y = Add(b, a) })");
  const Placement placement = model.place();
  const std::vector<Layer> profile{{"first_token_3", "QLinearConv", true, 1},
                                   {"Transpose_token_9", "Transpose", true, 2},
                                   {"act", "Elu", false, 4},
                                   {"soft/quantize", "QuantizeLinear", false, 10},
                                   {"y_nchwc", "Conv", false, 20}};
  EXPECT_THAT(Units(placement).times(profile), ElementsAre(7, 30));
}

}  // namespace
}  // namespace planish
