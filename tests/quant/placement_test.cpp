#include "quant/placement.h"

#include <fmt/ranges.h>

#include <ranges>

#include "support/errors.h"
#include "support/quantization.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::Key;

std::string network(std::string_view body) {
  return fmt::format(R"(g (float[1,4,4,4] x, float[1,4,4,4] other, float[4,4,1,1] W, float[4,4] M, float[4] B)
                        => (float[1,4,4,4] y) {{ {} }})",
                     body);
}

std::string decision(const Placement& placement, std::string_view id) {
  for (const Decision& layer : placement.decisions()) {
    if (layer.id == id) return fmt::format("{}: {}", to_string(layer.precision), layer.reason);
  }
  return "no kernel";
}

std::string names(const Values& values) {
  return fmt::format("{}", fmt::join(values | std::views::transform(&Value::name), " "));
}

constexpr std::string_view residual = R"(
  ["first"] a = Conv(x, W)   ["relu"] b = Relu(a)   ["second"] c = Conv(b, W)
  ["add"] d = Add(b, c)      ["turn"] e = Transpose<perm = [0,1,3,2]>(d)   ["last"] y = Conv(e, W))";

TEST(Placement, KernelsBetweenIntegerOnesFollowThem) {
  const Quantizable net(network(residual));
  const Placement placement = net.place();
  EXPECT_EQ(decision(placement, "first"), "int8: the target has an integer kernel for it");
  EXPECT_EQ(decision(placement, "relu"), "no kernel");
  EXPECT_EQ(decision(placement, "add"), "int8: it lies between integer kernels");
  EXPECT_EQ(decision(placement, "turn"), "int8: it lies between integer kernels");
  EXPECT_EQ(names(placement.quantized_tensors()), "x b c d e y");
  EXPECT_EQ(names(placement.tensors_to_calibrate()), "x b c d y");
  EXPECT_EQ(placement.range_source(*values_by_name(net.model).at("e")).name, "d");
}

TEST(Placement, FollowersOfAFloatLayerAreFloat) {
  const Quantizable net(network(residual));
  const Placement before = net.place({{"second", {Precision::floating, "asked"}}});
  EXPECT_EQ(decision(before, "second"), "float: asked");
  EXPECT_EQ(decision(before, "add"), "float: it reads the float tensor 'c'");
  EXPECT_EQ(names(before.quantized_tensors()), "x b e y");

  const Placement after = net.place({{"last", {Precision::floating, "asked"}}});
  EXPECT_EQ(decision(after, "add"), "float: no integer kernel reads its result");
  EXPECT_EQ(decision(after, "turn"), "float: no integer kernel reads its result");
}

TEST(Placement, TellsItsOwnReasonsFromThoseOfRequests) {
  const Quantizable net(network(residual));
  for (const Kernel& asked : net.kernels) {
    for (const Decision& layer : net.place({{asked.id(), {Precision::floating, "asked"}}}).decisions()) {
      EXPECT_EQ(automatic_precision(layer.reason),
                layer.id == asked.id() ? std::nullopt : std::optional(layer.precision));
    }
  }
}

TEST(Placement, AnAddOfAFloatTensorOrIntoAnOutputIsFloatUnlessAsked) {
  const Quantizable net(
      network(R"(a = Conv(x, W)  ["mask"] b = Add(a, other)  c = Conv(b, W)  ["end"] y = Add(a, c))"));
  EXPECT_EQ(decision(net.place(), "mask"), "float: it reads the float tensor 'other'");
  EXPECT_EQ(decision(net.place(), "end"), "float: it makes an output of the model");
  EXPECT_EQ(names(net.place({{"mask", {Precision::int8, "asked"}}}).quantized_tensors()), "x a other b c");
}

TEST(Placement, AMatrixProductWritesFloatsUnlessOnlyIntegerKernelsReadIt) {
  const Quantizable net(
      network("a = MatMul(x, M)  b = Add(a, B)  c = MatMul(b, M)  d = Tanh(c)  y = MatMul(d, M)"));
  EXPECT_EQ(names(net.place().quantized_tensors()), "x b d");
  EXPECT_TRUE(net.place().is_made_in_integers(*values_by_name(net.model).at("b")));
}

TEST(Placement, ALayerWithoutAnIntegerFormSaysWhyAndCannotBeAskedFor) {
  const Quantizable net(network(R"(["scores"] a = MatMul(x, other)  ["up"] y = ConvTranspose(a, W))"));
  EXPECT_EQ(decision(net.place(), "scores"), "float: its second input is not constant");
  EXPECT_EQ(decision(net.place(), "up"), "float: ONNX Runtime has no integer kernel for ConvTranspose");
  const Requests requests{{"scores", {Precision::int8, "asked"}}};
  EXPECT_THAT([&] { net.place(requests); }, fails_with("'scores' cannot be int8", "not constant"));
}

TEST(Placement, SkipsByNameGlobOrType) {
  const Quantizable net(network(
      R"(["block[0]"] a = Conv(x, W)  ["act"] b = Relu(a)  ["fc"] c = MatMul(b, M)  ["fc/bias"] d = Add(c, B)
         ["join"] y = Add(d, b))"));
  const auto skipped = [&](const std::string& glob) { return skip_requests(net.model, net.kernels, {glob}); };
  EXPECT_THAT(skipped("block[0]"), ElementsAre(Key("block[0]")));
  EXPECT_THAT(skipped("act"), ElementsAre(Key("block[0]")));
  EXPECT_THAT(skipped("*/bias"), ElementsAre(Key("fc")));
  EXPECT_THAT(skipped("MatMul"), ElementsAre(Key("fc")));
  EXPECT_THAT(skipped("Add"), ElementsAre(Key("join")));
  EXPECT_THAT([&] { skipped("Gemm"); }, fails_with("'Gemm' matches no layer", "block[0]"));
}

}  // namespace
}  // namespace planish
