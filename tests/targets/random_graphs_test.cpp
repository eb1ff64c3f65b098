#include <fmt/ranges.h>

#include <cmath>
#include <random>
#include <ranges>

#include "support/quantization.h"

namespace planish {
namespace {

// Each keeps the shape [1,4,4,4]. {0} is the result, {1} and {2} are
// earlier ones, and the weights are this step's own.
constexpr auto layers = std::to_array<std::string_view>({
    "{0} = Conv({1}, Point{0}, Bias{0})",
    "{0} = Conv<pads = [1,1,1,1], group = 4>({1}, Depth{0})",
    "{0}_ = Conv({1}, Point{0})  {0} = Relu({0}_)",
    "{0}_ = Conv({1}, Point{0})  {0} = Clip({0}_, low, high)",
    "{0} = MatMul({1}, Matrix{0})",
    "{0}_ = MatMul({1}, Matrix{0})  {0} = Add(Bias{0}, {0}_)",
    "{0}_ = MatMul({1}, Matrix{0})  {0} = Relu({0}_)",
    "{0}_ = Reshape({1}, rows)  {0}__ = Gemm<transB = 1>({0}_, Matrix{0}, Bias{0})  {0} = Reshape({0}__, "
    "cube)",
    "{0}_ = Reshape({1}, rows)  {0}__ = MatMul({0}_, Matrix{0})  {0}___ = Add({0}__, Bias{0})  "
    "{0} = Reshape({0}___, cube)",
    "{0}_ = MatMul({1}, Matrix{0})  {0}__ = Add({0}_, Bias{0})  {0} = Clip({0}__, low, high)",
    "{0}_ = Concat<axis = 1>({1}, {2})  {0} = Conv({0}_, Narrow{0})",
    "{0}_, {0}__ = Split<axis = 1, num_outputs = 2>({1})  {0} = Concat<axis = 1>({0}__, {0}_)",
    "{0} = Add({1}, {2})",
    "{0}_ = Add({1}, {2})  {0} = Relu({0}_)",
    "{0}_ = Sigmoid({2})  {0} = Mul({1}, {0}_)",
    "{0}_ = GlobalAveragePool({2})  {0} = Add({1}, {0}_)",
    "{0} = Mul({1}, low)",
    "{0} = Add(high, {1})",
    "{0} = LeakyRelu({1})",
    "{0} = Relu({1})",
    "{0} = Tanh({1})",
    "{0} = HardSigmoid({1})",
    "{0}_ = HardSigmoid({2})  {0} = Mul({1}, {0}_)",
    "{0} = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>({1})",
    "{0} = AveragePool<kernel_shape = [3,3], pads = [1,1,1,1]>({1})",
    "{0} = Transpose<perm = [0,2,3,1]>({1})",
    "{0}_ = Slice({1}, starts, ends)  {0} = Resize({0}_, , , cube)",
});

std::string random_graph(std::mt19937& random) {
  std::string weights;
  std::string body;
  std::vector<std::string> values{"x"};
  std::set<std::string> outputs;
  const auto earlier = [&] {
    const std::string value = random() % 2 == 0 ? values.back() : values[random() % values.size()];
    if (random() % 8 != 0) outputs.erase(value);
    return value;
  };
  for (int step = 0; step < 7; ++step) {
    const std::string name = fmt::format("v{}", step);
    const std::string_view layer = layers.at(random() % (random() % 3 == 0 ? 11 : layers.size()));
    const std::string first = earlier();
    const std::string second = layer.find("{2}") == std::string_view::npos ? "" : earlier();
    body += fmt::format(fmt::runtime(layer), name, first, second) + "\n";
    weights += fmt::format(
        ", float[4,4,1,1] Point{0}, float[4,1,3,3] Depth{0}, float[4,8,1,1] Narrow{0}, float[4,4] Matrix{0}, "
        "float[4] Bias{0}",
        name);
    values.push_back(name);
    outputs.insert(name);
  }
  return fmt::format(R"(g (float[1,4,4,4] x{}) => (float[1,4,4,4] {})
      <float low = {{-0.5}}, float high = {{3}}, int64[2] rows = {{16,4}}, int64[4] cube = {{1,4,4,4}},
       int64[4] starts = {{0,0,1,1}}, int64[4] ends = {{1,4,3,3}}> {{
{}}})",
                     weights, fmt::join(outputs, ", float[1,4,4,4] "), body);
}

// Keeps the values of every layer at about the same size, as training does.
void shrink_weights(Model& model) {
  for (const auto& [name, value] : values_by_name(model)) {
    if (!std::isupper(name[0])) continue;
    std::vector<double> weights = value->constant()->to_doubles();
    for (double& weight : weights) weight /= std::sqrt(static_cast<double>(weights.size()) / 4);
    set_constant(model, name, Tensor::from(value->constant()->shape(), weights).cast(DType::float32));
  }
}

// The root of the mean squared difference, in 255ths of the range that `expected` spans with zero.
double steps_apart(const Tensor& expected, const Tensor& found) {
  const auto wanted = expected.to_doubles();
  const auto got = found.to_doubles();
  double sum = 0;
  for (size_t index = 0; index < wanted.size(); ++index) sum += std::pow(wanted[index] - got.at(index), 2);
  const auto [low, high] = std::ranges::minmax(wanted);
  return std::sqrt(sum / static_cast<double>(wanted.size())) * 255 /
         std::max(std::max(high, 0.0) - std::min(low, 0.0), 1.0);
}

size_t count_ops(const std::vector<Layer>& executed, const std::set<std::string_view>& ops) {
  return std::ranges::count_if(executed, [&](const Layer& layer) { return ops.contains(layer.op); });
}

class RandomGraph : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Seeded, RandomGraph, testing::Range(0, 250));

TEST_P(RandomGraph, RunsAsPlannedAndStaysCloseToFloat) {
  std::mt19937 random(GetParam());
  const std::string text = random_graph(random);
  Quantizable net(text);
  shrink_weights(net.model);
  Requests requests;
  for (const Kernel& kernel : net.kernels) {
    if (random() % 8 == 0) requests[kernel.id()] = {Precision::floating, "asked"};
  }
  const Scheme scheme{{.method = RangeMethod::minmax, .symmetric = random() % 4 == 0},
                      {.per_channel = random() % 4 != 0, .symmetric = random() % 4 != 0}};
  const Placement placement = net.place(requests);
  const Model quantized = net.quantize(placement, scheme);
  SCOPED_TRACE(fmt::format("{}\nin float: {}", text.substr(text.rfind('{')),
                           fmt::join(requests | std::views::keys, " ")));

  size_t weighted = 0;
  size_t in_integers = 0;
  for (const Kernel& kernel : placement.kernels()) {
    // An integer HardSigmoid is only a reading of codes, which a Mul makes.
    const bool replaced = kernel.is_int8() && kernel.node->is("HardSigmoid");
    EXPECT_EQ(
        std::ranges::count(quantized.graph().nodes, kernel.id() + (replaced ? "/rescale" : ""), &Node::name),
        1);
    weighted += kernel.role == Role::weighted;
    in_integers += kernel.role == Role::weighted && kernel.is_int8();
  }

  const Feed feed = SeededData(net.model, 1).feed(0);
  std::unique_ptr<Session> session;
  ASSERT_NO_THROW(session = onnxruntime().load(to_image(quantized), {.threads = 1, .profile = true}));
  const auto fused = session->run(feed);
  const auto executed = session->layer_times(0);
  EXPECT_EQ(count_ops(executed, {"QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat"}),
            in_integers);
  EXPECT_EQ(count_ops(executed, {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}),
            weighted - in_integers);

  const auto unfused = onnxruntime().load(to_image(quantized), {.threads = 1, .optimize = false})->run(feed);
  const auto exact = run(net.model, feed);
  for (size_t output = 0; output < exact.size(); ++output) {
    EXPECT_EQ(quantized.graph().outputs[output]->name, net.model.graph().outputs[output]->name);
    EXPECT_LT(steps_apart(unfused[output], fused[output]), 1.5) << net.model.graph().outputs[output]->name;
    EXPECT_LT(steps_apart(exact[output], fused[output]), 8) << net.model.graph().outputs[output]->name;
  }
}

}  // namespace
}  // namespace planish
