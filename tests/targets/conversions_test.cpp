#include "support/quantization.h"
#include "support/rewrites.h"
#include "targets/onnxruntime/target.h"

namespace planish {
namespace {

std::string transposed_conv(int taps, std::string_view attributes) {
  return fmt::format(
      "g (float[N,3,5,4] x, float[3,2,{0},{0}] W, float[2] B) => (float[N,2,?,?] y) {{ [up] y = "
      "ConvTranspose<{1}>(x, W, B) }}",
      taps, attributes);
}

TEST(TransposedConv, BecomesAConvOfTheSameName) {
  for (const auto& [taps, attributes] :
       {std::pair{2, "strides = [2, 2]"},
        {4, "strides = [2, 2], pads = [1, 1, 1, 1]"},
        {3, "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]"},
        {3, "strides = [2, 2], pads = [0, 1, 1, 0]"},
        {3, "strides = [3, 3]"},
        {3, "pads = [1, 1, 1, 1]"}}) {
    const Model model =
        rewrite(onnxruntime_conversions(), model_from(transposed_conv(taps, attributes))).model;
    EXPECT_EQ(model.graph().nodes.front().op, "Conv") << attributes;
    EXPECT_EQ(model.graph().nodes.front().name, "up");
  }
}

TEST(TransposedConv, StaysWhereItsOutputIsNotWholeCells) {
  expect_refusal(onnxruntime_conversions(), transposed_conv(3, "strides = [2, 2]"), Why::changes_shape,
                 "not exactly 2 times");
  expect_refusal(onnxruntime_conversions(), transposed_conv(2, "strides = [2, 1]"),
                 Why::unsupported_attribute, "equal strides");
}

TEST(HardSwish, RunsInIntegersBetweenConvolutions) {
  const Model lowered = rewrite(onnxruntime_conversions(),
                                model_from(R"(g (float[1,4,6,6] x, float[8,4,1,1] A, float[4,8,1,1] B)
      => (float[1,4,6,6] y) { a = Conv(x, A) h = HardSwish(a) y = Conv(h, B) })"))
                            .model;
  Quantizable block("g (float x) => (float y) { y = Abs(x) }");
  Plan plan;
  Engine engine({}, plan);
  block.model = lowered;
  block.kernels = find_kernels(block.model, block.target.kernels, engine);
  const Model quantized = block.quantize(block.place());

  const Feed feed = SeededData(lowered, 1).feed(0);
  const auto session = onnxruntime().load(to_image(quantized), {.threads = 1, .profile = true});
  const std::vector<double> wanted = run(lowered, feed)[0].to_doubles();
  EXPECT_THAT(session->run(feed)[0].to_doubles(),
              testing::Pointwise(testing::DoubleNear(0.05 * std::ranges::max(wanted)), wanted));
  const auto layers = session->layer_times(0);
  EXPECT_EQ(std::ranges::count(layers, "DequantizeLinear", &Layer::op), 1);
  EXPECT_EQ(std::ranges::count(layers, "QLinearMul", &Layer::op), 2);
}

}  // namespace
}  // namespace planish
