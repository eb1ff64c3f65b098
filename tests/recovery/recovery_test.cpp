#include "recovery/recovery.h"

#include <cmath>
#include <numeric>

#include "recovery/rescale.h"
#include "rewrite/equivalence.h"
#include "support/errors.h"
#include "support/quantization.h"

namespace planish {
namespace {

// Multiplies the slices of a constant along `axis` by factors from 1 to `ratio`, in a mixed order.
void spread(Model& model, const std::string& name, int64_t axis, double ratio) {
  const Tensor old = *values_by_name(model).at(name)->constant();
  std::vector<double> values = old.to_doubles();
  const int64_t channels = old.shape()[axis];
  const int64_t inner = element_count({old.shape().begin() + axis + 1, old.shape().end()});
  for (int64_t index = 0; index < old.size(); ++index) {
    values[index] *= std::pow(ratio, static_cast<double>(index / inner % channels * 3 % channels) /
                                         static_cast<double>(channels - 1));
  }
  set_constant(model, name, Tensor::from(old.shape(), values).cast(DType::float32));
}

// The error of a build on samples that nothing was fitted on, as a share of the float outputs' power.
double error_of(const Model& reference, const Model& build) {
  const auto exact = onnxruntime().load(to_image(reference), {.threads = 1});
  const auto rough = onnxruntime().load(to_image(build), {.threads = 1});
  double signal = 0;
  double noise = 0;
  for (size_t index = 100; index < 116; ++index) {
    const Feed feed = SeededData(reference, 116).feed(index);
    const std::vector<double> wanted = exact->run(feed)[0].to_doubles();
    const std::vector<double> found = rough->run(feed)[0].to_doubles();
    for (size_t at = 0; at < wanted.size(); ++at) {
      signal += wanted[at] * wanted[at];
      noise += (wanted[at] - found[at]) * (wanted[at] - found[at]);
    }
  }
  return noise / signal;
}

struct Trial : Quantizable {
  using Quantizable::Quantizable;

  Recipe make(std::string_view recovery, Progress& progress) {
    const SeededData data(model, samples);
    const auto find = [&](const Model& rescaled) {
      Plan plan;
      Engine engine({}, plan);
      return find_kernels(rescaled, target.kernels, engine);
    };
    const auto loss = [&](const Model& build, const std::vector<size_t>&) {
      return loss_sign * error_of(model, build);
    };
    return make_recipe({onnxruntime(), model, find, data, scheme, target.description.arithmetic, cache, loss},
                       {}, parse_recovery(recovery), progress);
  }
  Recipe make(std::string_view recovery) {
    Progress progress;
    return make(recovery, progress);
  }
  Model build(const Recipe& recipe) const {
    return insert_qdq(recipe.placement, recipe.parameters, target.description.arithmetic);
  }

  /// How many times smaller the error gets. The rescaled float model must compute what the original does.
  double gain(std::string_view recovery) {
    const Recipe recipe = make(recovery);
    check_links(*recipe.model);
    check_model(build(recipe));
    EXPECT_LT(require_same_results(onnxruntime(), model, *recipe.model).error, 1e-4);
    return error_of(model, build(make("none"))) / error_of(model, build(recipe));
  }

  Scheme scheme;
  size_t samples = 32;
  std::optional<Path> cache;
  double loss_sign = 1;
};

// Channels of unlike size between two layers, which the second undoes.
std::string between_convs(std::string_view middle) {
  return fmt::format(
      R"(g (float[1,4,8,8] x, float[8,4,1,1] A, float[8,4,1,1] A2, float[4,8,1,1] B, float[8,8,1,1] G) => (float[?,?,?,?] y)
      <float[4] twice = {{1, 1, 2, 2}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] three = {{3}}, int64[1] end = {{8}}> {{
      a = Conv(x, A) {} y = Conv(h, B) }})",
      middle);
}

TEST(Equalize, EvensOutChannelsThroughEveryKindOfLink) {
  for (const char* middle :
       {"h = Relu(a)", "r = LeakyRelu(a) h = MaxPool<kernel_shape = [2, 2]>(r)",
        "b = Conv(x, A2) s = Add(a, b) h = Relu(s)", "h = Resize(a, , twice)",
        "p, q = Split<axis = 1, num_outputs = 2>(a) r = LeakyRelu(q) h = Concat<axis = 1>(p, r)",
        "p = Slice(a, zero, three, one) q = Slice(a, three, end, one) h = Concat<axis = 1>(p, q)",
        "m = GlobalAveragePool(a) e = Conv(m, G) s = HardSigmoid(e) h = Mul(a, s)",
        "s = Sigmoid(a) h = Mul(a, s)", "s = HardSigmoid<alpha = 0.16666667>(a) h = Mul(s, a)"}) {
    Trial trial(between_convs(middle));
    for (const char* name : {"A", "A2"}) {
      if (values_by_name(trial.model).contains(name)) spread(trial.model, name, 0, 60);
    }
    for (const char* name : {"B", "G"}) {
      if (values_by_name(trial.model).contains(name)) spread(trial.model, name, 1, 1.0 / 60);
    }
    EXPECT_GT(trial.gain("equalize"), 5) << middle;
  }
}

TEST(Equalize, LeavesChannelsThatAClipHoldsToFixedBounds) {
  Trial trial(
      R"(g (float[1,4,8,8] x, float[8,4,1,1] A, float[4,8,1,1] B) => (float[1,4,8,8] y) <float low = {0}, float high = {6}> {
      a = Conv(x, A) h = Clip(a, low, high) y = Conv(h, B) })");
  const Placement placement = trial.place();
  for (const ScaleClass& group : find_scale_classes(placement)) EXPECT_EQ(group.members[0].tensor->name, "x");
}

TEST(Smooth, MovesOutliersIntoTheWeights) {
  for (const char* middle : {"h = LayerNormalization(x, Gain, Shift)", "g = Gelu(x) h = Mul(g, Gain)"}) {
    Trial trial(fmt::format(
        R"(g (float[1,12,16] x, float[16] Gain, float[16] Shift, float[16,8] W, float[8] B) => (float[1,12,8] y) {{
        {} m = MatMul(h, W) y = Add(m, B) }})",
        middle));
    spread(trial.model, "Gain", 0, 100);
    spread(trial.model, "W", 0, 0.01);
    EXPECT_GT(trial.gain("smooth"), 10) << middle;
  }
}

// Its wide layer reads inputs that move together, and the coarse grid of a shared scale makes the weights'
// error lead.
constexpr std::string_view redundant =
    R"(g (float[64,4] x, float[4,48] Mix, float[48,16] W, float[16] B) => (float[64,16] y) {
    e = Einsum<equation = "ij,jk->ik">(x, Mix) h = Abs(e) y = Gemm(h, W, B) })";

TEST(Round, CompensationBeatsTheNearestCode) {
  Trial trial(redundant);
  trial.scheme.weights.per_channel = false;
  spread(trial.model, "W", 1, 20);
  EXPECT_GT(trial.gain("round"), 3);
}

TEST(Bias, TakesUpTheMeanError) {
  Trial trial(
      R"(g (float[64,32] x, float[32,16] W) => (float[64,16] y) <float five = {5}> { h = Add(x, five) y = Gemm(h, W) })");
  trial.scheme.activations.method = RangeMethod::minmax;
  EXPECT_GT(trial.gain("bias"), 5);
}

TEST(Bias, RestoresTheGainThatClippingTook) {
  Trial trial("g (float[64,32] x, float[32,16] W) => (float[64,16] y) { y = Gemm(x, W) }");
  trial.scheme.activations = {RangeMethod::percentile, 97};
  const auto mean_scale = [&](std::string_view recovery) {
    const std::vector<float> scales = trial.make(recovery).parameters.weights.begin()->second.grid.scales;
    return std::reduce(scales.begin(), scales.end()) / 16;
  };
  // Clipping 3% at each end of a normal distribution leaves a slope of 0.94.
  EXPECT_NEAR(mean_scale("bias") / mean_scale("none"), 1 / 0.94, 0.01);
}

TEST(Clip, WidensARangeThatCutsOffTooMuch) {
  Trial trial("g (float[64,32] x, float[32,16] W) => (float[64,16] y) { y = Gemm(x, W) }");
  trial.scheme.activations = {RangeMethod::percentile, 98};
  EXPECT_GT(trial.gain("clip"), 5);
}

TEST(Auto, KeepsOnlyWhatHelps) {
  Trial trial(between_convs("h = Relu(a)"));
  spread(trial.model, "A", 0, 60);
  spread(trial.model, "B", 1, 1.0 / 60);
  EXPECT_TRUE(trial.make("auto").recovery.methods.contains(Method::equalize));
  trial.loss_sign = 0;
  EXPECT_EQ(to_string(trial.make("auto").recovery), "none");
}

TEST(Auto, NeedsSamplesToCheckOn) {
  Trial trial(redundant);
  trial.samples = 7;
  EXPECT_EQ(to_string(trial.make("auto").recovery), "none");
  EXPECT_THAT([&] { trial.make("round"); }, fails_with("at least 8"));
  EXPECT_THAT([] { parse_recovery("round,magic"); }, fails_with("equalize,smooth,clip,round,bias"));
}

TEST(Fitting, GoesOnWhereItWasStoppedAndGivesTheSameModel) {
  // Cancels once a layer is fitted.
  struct Impatient : Progress {
    void on_begin(std::string_view stage, size_t /*total*/) override { fitting = stage == "Fitting layers"; }
    void on_advance(size_t /*done*/, size_t /*total*/) override {
      if (fitting) cancel();
    }
    bool fitting = false;
  } impatient;

  Trial trial(between_convs("r = Relu(a) b = Conv(r, G) h = Relu(b)"));
  const std::string whole = to_text(trial.build(trial.make("round,bias")));
  const TemporaryFolder cache;
  trial.cache = cache.path();
  EXPECT_THROW(trial.make("round,bias", impatient), Cancelled);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(cache.path()), {}), 2) << "statistics and fits";
  EXPECT_EQ(to_text(trial.build(trial.make("round,bias"))), whole);
  EXPECT_EQ(to_text(trial.build(trial.make("round,bias"))), whole);
}

}  // namespace
}  // namespace planish
