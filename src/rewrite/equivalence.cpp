#include "rewrite/equivalence.h"

#include <cmath>

#include "base/error.h"
#include "graph/io.h"
#include "graph/shapes.h"

namespace planish {
namespace {

constexpr double unlike = std::numeric_limits<double>::infinity();

double relative_error(const Tensor& expected, const Tensor& found) {
  if (expected == found) return 0;
  if (expected.dtype() != found.dtype() || expected.shape() != found.shape() || !is_numeric(found.dtype()))
    return unlike;
  const auto wanted = expected.to_doubles();
  const auto got = found.to_doubles();
  // An output that is all zeros, or nearly, still carries the rounding of the values it came from.
  double magnitude = 1e-3;
  double difference = 0;
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (std::isfinite(wanted[index]) != std::isfinite(got[index])) return unlike;
    if (!std::isfinite(wanted[index])) continue;
    magnitude = std::max(magnitude, std::abs(wanted[index]));
    difference = std::max(difference, std::abs(wanted[index] - got[index]));
  }
  return difference / magnitude;
}

// The coarsest arithmetic in a model decides how far a change in rounding can carry.
double tolerance_for(const Model& model) {
  double tolerance = 1e-3;
  for (const Node* node : all_nodes(model.graph())) {
    const DType dtype = node->output() ? node->output()->type.dtype : DType::undefined;
    if (dtype == DType::float16 || dtype == DType::bfloat16 || node->op.ends_with("QuantizeLinear"))
      tolerance = 5e-2;
  }
  return tolerance;
}

struct Difference {
  double error = 0;
  size_t output = 0;
};

Difference largest_difference(const std::vector<Tensor>& expected, const std::vector<Tensor>& found) {
  Difference largest;
  for (size_t index = 0; index < expected.size(); ++index) {
    const double error = relative_error(expected[index], found.at(index));
    if (error > largest.error) largest = {error, index};
  }
  return largest;
}

// Free dimensions have needs that a model does not declare, such as being a multiple of 32.
std::pair<Feed, std::vector<Tensor>> run_on_seeded_input(Session& session, const Signature& signature,
                                                         uint64_t seed) {
  constexpr auto batches_and_extents =
      std::to_array<std::pair<int, int>>({{2, 32}, {1, 64}, {1, 224}, {1, 3}, {1, 1}});
  for (size_t attempt = 0;; ++attempt) {
    const auto [batch, extent] = batches_and_extents.at(attempt);
    try {
      // Each axis multiplies the size, so inputs with many free ones stay short along each.
      constexpr int64_t most_elements = int64_t{1} << 26;
      for (const Port& input : signature.inputs) {
        double elements = 1;
        for (const Dim& dim : input.type.dims.value_or(Dims{})) elements *= dim.is_fixed() ? 1 : extent;
        if (elements > most_elements) fail("input '{}' has too many free dimensions", input.name);
      }
      Feed feed = random_feed(signature.inputs, {}, batch, extent, seed);
      auto results = session.run(feed);
      return {std::move(feed), std::move(results)};
    } catch (const Error&) {
      if (attempt + 1 == batches_and_extents.size()) throw;
    }
  }
}

// Each session holds a copy of the weights, so only one lives at a time.
Comparison compare(const Runtime& runtime, const Model& original,
                   const std::function<std::vector<Tensor>(const Feed&)>& run_other, double tolerance,
                   std::string_view remedy, const std::optional<Feed>& sample) {
  const auto load = [&](const Model& model) { return runtime.load(to_image(model), {.optimize = false}); };
  const Signature signature = original.signature();
  // One near tie can flip an ArgMax or a TopK, so a difference has to show on two inputs of three.
  int agreed = 0;
  int differed = 0;
  for (uint64_t seed = 0;; ++seed) {
    Feed feed;
    std::vector<Tensor> expected;
    try {
      const auto reference = load(original);
      if (sample && seed == 0) {
        expected = reference->run(feed = *sample);
      } else {
        std::tie(feed, expected) = run_on_seeded_input(*reference, signature, seed);
      }
    } catch (const Error& error) {
      if (differed == 0) return {.skipped = fmt::format("the original does not run here: {}", error.what())};
      const auto reference = load(original);
      expected =
          reference->run(feed = sample ? *sample : run_on_seeded_input(*reference, signature, 0).first);
    }

    Difference difference;
    try {
      difference = largest_difference(expected, run_other(feed));
    } catch (const Error& error) {
      fail("rewriting broke the model, which is a fault in Planish: {}", error.what());
    }
    if (difference.error <= tolerance) {
      if (++agreed > differed) return {.error = difference.error};
    } else if (largest_difference(expected, load(original)->run(feed)).error > 0) {
      return {.skipped = "the original gives other results from run to run"};
    } else if (++differed == 2) {
      fail("rewriting {} changed its output '{}' by {:.3g} of its range, which is a fault in Planish{}",
           original.label(), signature.outputs[difference.output].name, difference.error, remedy);
    }
  }
}

}  // namespace

Comparison require_same_results(const Runtime& runtime, const Model& original, const Model& rewritten,
                                const std::optional<Feed>& sample) {
  const auto run = [&](const Feed& feed) {
    return runtime.load(to_image(rewritten, /*outlined=*/true), {.optimize = false})->run(feed);
  };
  return compare(runtime, original, run, tolerance_for(rewritten),
                 "; the step at fault can be turned off in a plan", sample);
}

Comparison require_same_results(const Runtime& runtime, const Model& original, Session& converted) {
  Model typed = original;
  infer_shapes(typed);
  // Codes may differ by a step in each layer, which adds up without a bound.
  const bool has_codes =
      std::ranges::any_of(typed.graph().nodes, [](const Node& node) { return node.is("DequantizeLinear"); });
  return compare(runtime, original, std::bind_front(&Session::run, &converted),
                 has_codes ? std::numeric_limits<double>::max() : tolerance_for(typed), "", std::nullopt);
}

}  // namespace planish
