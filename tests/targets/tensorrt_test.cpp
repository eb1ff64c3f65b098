#include "rewrite/equivalence.h"
#include "support/errors.h"
#include "support/quantization.h"
#include "support/rewrites.h"
#include "targets/tensorrt/target.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Scheme signed_codes{.activations = {.symmetric = true, .centred = true}};

std::vector<std::string> quantized_reads(std::string_view nodes) {
  const Quantizable net(
      fmt::format(R"(g (float[1,4,6,6] x, float[4,4,1,1] A, float[4,4,1,1] B, float[4,4,1,1] C,
      float[4,4,1,1] D, float[4,1,1,1] Depth) => (float[?,?,?,?] y) {{ {} }})",
                  nodes),
      Processor::any, "tensorrt");
  const Model model = net.quantize(net.place(), signed_codes);
  EXPECT_THAT(net.target.check(model), IsEmpty());
  std::vector<std::string> reads;
  for (const Node& node : model.graph().nodes) {
    for (const Value* input : node.inputs) {
      if (!input->producer || !input->producer->is("DequantizeLinear")) continue;
      const Value& source = *input->producer->inputs[0]->producer->inputs[0];
      if (!source.constant()) reads.push_back(fmt::format("{} of {}", node.op, source.name.substr(0, 1)));
    }
  }
  return reads;
}

TEST(TensorRtPlacement, QuantizesInputsAndLeavesResultsAlone) {
  EXPECT_THAT(quantized_reads(
                  "a = Conv(x, A) r = Relu(a) p = MaxPool<kernel_shape = [2,2]>(r) y = ConvTranspose(p, B)"),
              ElementsAre("Conv of x", "ConvTranspose of p"));
}

TEST(TensorRtPlacement, GivesTheAddToTheLongerBranchAndQuantizesTheOther) {
  for (const char* sum : {"s = Add(b, c)", "s = Add(c, b)"}) {
    EXPECT_THAT(quantized_reads(fmt::format(
                    "a = Conv(x, A) b = Conv(a, B) c = Conv(x, C) {} r = Relu(s) y = Conv(r, D)", sum)),
                ElementsAre("Conv of x", "Conv of a", "Conv of x", "Add of c", "Conv of r"));
  }
}

TEST(TensorRtPlacement, LeavesAnAddOrAPoolThatNoIntegerKernelFollows) {
  EXPECT_THAT(quantized_reads("a = Conv(x, A) s = Add(a, x) y = GlobalAveragePool(s)"),
              ElementsAre("Conv of x"));
  EXPECT_THAT(quantized_reads("a = Conv(x, A) s = Add(a, x) p = GlobalAveragePool(s) y = Conv(p, B)"),
              ElementsAre("Conv of x", "Add of x", "GlobalAveragePool of s", "Conv of p"));
}

TEST(TensorRtPlacement, LeavesDepthwiseLayersInFloat) {
  EXPECT_THAT(quantized_reads("a = Conv<group = 4>(x, Depth) y = Conv(a, A)"), ElementsAre("Conv of a"));
}

std::vector<std::string> int8_layers(const Quantizable& net) {
  const Placement placement = net.place();
  std::vector<std::string> ids;
  for (const Kernel* layer : placement.int8_layers()) ids.push_back(layer->id());
  return ids;
}

TEST(TensorRtPlacement, LeavesSmallLayersBesideLargerOnes) {
  const Quantizable net(
      R"(g (float[1,3,4,4] x, float[16,3,1,1] A, float[8,16,1,1] B, float[8,8,1,1] C, float[4,32] D)
      => (float[1,8,4,32] y) { [stem] a = Conv(x, A) [narrowing] b = Conv(a, B) [narrow] c = Conv(b, C) [short] y = MatMul(c, D) })",
      Processor::any, "tensorrt");
  EXPECT_THAT(int8_layers(net), ElementsAre("stem", "narrowing"));
}

TEST(TensorRtPlacement, GivesAPartTheScaleOfItsConcat) {
  const Quantizable net(
      R"(g (float[1,4,6,6] x, float[4,4,1,1] A, float[4,4,1,1] B, float[4,8,1,1] C) => (float[1,4,6,6] y)
      <float hundred = {100}> { a = Conv(x, A) r = Relu(a) b = Conv(r, B) s = Abs(b) t = Mul(s, hundred) j = Concat<axis = 1>(r, t) y = Conv(j, C) })",
      Processor::any, "tensorrt");
  const Model model = net.quantize(net.place(), signed_codes);
  std::map<std::string, float> scales;
  for (const Node& node : model.graph().nodes) {
    if (node.is("QuantizeLinear")) scales[node.inputs[0]->name] = node.constant_input(1)->values<float>()[0];
  }
  EXPECT_EQ(scales.at("r"), scales.at("j"));
  EXPECT_GT(scales.at("r"), 5 * scales.at("x"));
}

std::vector<std::string> operators_after(const Patterns& patterns, std::string_view text,
                                         int64_t opset = 20) {
  const Model model = rewrite(patterns, normalized(text, opset)).model;
  std::vector<std::string> names;
  for (const Node& node : model.graph().nodes) names.push_back(node.op);
  return names;
}

TEST(TensorRtConversions, MakeAConvolutionOfTheHead) {
  const Patterns convert = make_target("tensorrt", Processor::any).convert;
  for (const char* gemm : {"Gemm(f, W, B)", "Gemm<transB = 1>(f, W)"}) {
    EXPECT_THAT(
        operators_after(convert,
                        fmt::format(R"(g (float[N,4,1,1] x, float[4,4] W, float[4] B) => (float[N,4] y) {{
        p = GlobalAveragePool(x) f = Flatten(p) y = {} }})",
                                    gemm)),
        ElementsAre("Conv", "Flatten"));
  }
  expect_untouched(convert,
                   "g (float[N,4,2,1] x, float[8,4] W) => (float[N,4] y) { f = Flatten(x) y = Gemm(f, W) }");
}

TEST(TensorRtConversions, ScaleTheQueriesAndDropAnIdleGuard) {
  const Patterns lower = make_target("tensorrt", Processor::any).lower;
  constexpr const char* attention =
      R"(g (float[2,3,4] q, float[2,4,3] k, float[2,3,4] v, float[3,3] mask) => (float[2,3,4] y)
      <float half = {{0.5}}, float zero = {{0}}> {{ s = MatMul(q, k) t = Mul(s, half) {} p = Softmax(m) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v) }})";
  EXPECT_THAT(operators_after(lower, fmt::format(attention, "m = Identity(t)")),
              ElementsAre("Mul", "MatMul", "Softmax", "MatMul"));
  EXPECT_THAT(operators_after(lower, fmt::format(attention, "m = Add(t, mask)")),
              ElementsAre("Mul", "MatMul", "Add", "Softmax", "IsNaN", "Where", "MatMul"));
}

TEST(TensorRtConversions, SpellOutWhatAVersionLacks) {
  for (const char* nodes :
       {"y = Attention(x, x, x)", "y = Attention<is_causal = 1>(x, x, x)", "y = RMSNormalization(x, Gain)",
        "y, i = MaxPool<kernel_shape = [1,2]>(x)", "y = CenterCropPad<axes = [3]>(x, three)"}) {
    const Model model = normalized(
        fmt::format(
            "g (float[1,2,4,4] x, float[4] Gain) => (float[?,?,?,?] y) <int64[1] three = {{3}}> {{ {} }}",
            nodes),
        23);
    const Target target = make_target("tensorrt", Processor::any);
    const auto is_error = Field(&Finding::severity, Finding::Severity::error);
    EXPECT_THAT(target.check(model), testing::Contains(is_error)) << nodes;
    EXPECT_THAT(target.check(rewrite(target.convert, model).model), testing::Not(testing::Contains(is_error)))
        << nodes;
  }
  expect_untouched(make_target("tensorrt", Processor::any, "11").convert,
                   "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { y = Attention(x, x, x) }", 23);
}

TEST(TensorRtCheck, RefusesTheFormsOfOnnxRuntime) {
  const Quantizable net("g (float[2,4] x, float[4,4] W, float[4] B) => (float[2,4] y) { y = Gemm(x, W, B) }");
  const auto problem = [](const char* text) { return Field(&Finding::problem, HasSubstr(text)); };
  const auto check = make_target("tensorrt", Processor::any).check;
  EXPECT_THAT(check(net.quantize(net.place())),
              ElementsAre(problem("uint8"), problem("uint8"), problem("int32")));
  EXPECT_THAT(check(normalized("g (float[2,2] x) => (float y) { y = Det(x) }")),
              ElementsAre(problem("does not have")));
}

std::vector<std::string> errors(std::string_view text, std::string_view version, int64_t opset = 20) {
  std::vector<std::string> problems;
  for (const Finding& finding :
       make_target("tensorrt", Processor::any, version).check(normalized(text, opset))) {
    if (finding.severity == Finding::Severity::error) problems.push_back(finding.problem);
  }
  return problems;
}

TEST(TensorRtCheck, KnowsWhenAnOperatorCame) {
  constexpr const char* gelu = "g (float[2] x) => (float[2] y) { y = Gelu(x) }";
  EXPECT_THAT(errors(gelu, "8.6.1"), ElementsAre(HasSubstr("from 10.1 on")));
  EXPECT_THAT(errors(gelu, ""), IsEmpty());
  constexpr const char* volume =
      "g (float[1,1,2,2,2] x, float[1,2,2,2,3] g) => (float[1,1,2,2,2] y) { y = GridSample(x, g) }";
  EXPECT_THAT(errors(volume, "11"), ElementsAre(HasSubstr("four axes")));
  EXPECT_THAT(errors(volume, "11.2"), IsEmpty());
  for (const char* version : {"8.5", "12", "ten", "10."})
    EXPECT_THAT([&] { errors(gelu, version); }, fails_with("8.6 to 11"));
}

TEST(TensorRtCheck, NamesEachRestriction) {
  for (const auto& [nodes, problem] : std::vector<std::pair<std::string, std::string>>{
           {"y = MaxPool<kernel_shape = [2,2], dilations = [2,2]>(x)", "dilated"},
           {"y, i = MaxPool<kernel_shape = [2,2]>(x)", "indices"},
           {R"(y = Resize<mode = "linear", antialias = 1>(x, "", twice))", "antialiases"},
           {"y = ReduceSum(x, n)", "axes are computed"},
           {"y, i = TopK(x, many)", "3840"},
           {"q = QuantizeLinear<axis = 1>(x, twice, zeros) y = DequantizeLinear<axis = 1>(q, twice, zeros)",
            "of an activation"},
           {"q = QuantizeLinear(W, twice, zeros) w = DequantizeLinear(q, twice, zeros) y = Conv(x, w)",
            "no axis"},
           {"q = QuantizeLinear<axis = 1>(W, twice, zeros) w = DequantizeLinear<axis = 1>(q, twice, zeros) y "
            "= Conv(x, w)",
            "along the output channels"},
           {"s = ReduceMax<keepdims = 0>(x) q = QuantizeLinear(x, s, zero) y = DequantizeLinear(q, s, zero)",
            "not constant"},
           {R"(y = Resize<mode = "cubic">(x, "", twice))", ""}}) {
    const auto found =
        errors(fmt::format(R"(g (float[1,4,6,?] x, int64[1] n, float[4,4,1,1] W) => (float[?,?,?,?] y)
        <float[4] twice = {{1,1,2,2}}, int8[4] zeros = {{0,0,0,0}}, int8 zero = {{0}}, int64[1] many = {{4000}}> {{ {} }})",
                           nodes),
               "10.3");
    EXPECT_EQ(found.empty(), problem.empty()) << nodes;
    EXPECT_THAT(found, testing::Each(HasSubstr(problem))) << nodes;
  }
}

TEST(TensorRtForms, Opset17ComputesTheSame) {
  const Model model = normalized(
      R"(g (float[1,5,4,4] x, float[1,2,2,2] grid) => (float[1,2,4,4] a, float[1,1,4,4] c, float[1,2] m, float[1,5,2,2] s)
      <int64[2] axes = {2, 3}> {
    p, q, r = Split<axis = 1, num_outputs = 3>(x)
    a = Gelu(p)  b = Gelu<approximate = "tanh">(q)  c = Mish(r)  m = ReduceMean<keepdims = 0>(b, axes)
    i = AveragePool<kernel_shape = [2,2], dilations = [1,1]>(x)  s = GridSample(i, grid) })");
  const Model lowered = tensorrt::to_opset_17(model);
  check_links(lowered);
  check_model(lowered);
  EXPECT_EQ(lowered.opset(), 17);
  EXPECT_THAT(tensorrt::check(lowered, {8, 6}), IsEmpty());
  EXPECT_LT(require_same_results(onnxruntime(), model, lowered, std::nullopt).error, 1e-5);
  EXPECT_THAT(
      [] {
        tensorrt::to_opset_17(normalized("g (int32[2] x) => (int32[2] y) { [flip] y = BitwiseNot(x) }"));
      },
      fails_with("'flip'", "opset 17"));
}

}  // namespace
}  // namespace planish
