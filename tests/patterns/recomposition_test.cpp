#include "patterns/cases.h"

namespace planish {
namespace {

std::string on_vector(std::string_view nodes) { return graph("float[N,16] x", "float[N,16]", nodes); }

constexpr std::string_view erf_gelu =
    "d = Div(x, float{1.4142135}) e = Erf(d) a = Add(e, float{1}) m = Mul(x, a) y = Mul(m, float{0.5})";

TEST(Gelu, ErfSpellings) {
  expect_simplified(on_vector(erf_gelu), "Gelu(x)");
  for (const char* tail : {"a = Add(float{1}, e) h = Div(x, float{2}) y = Mul(h, a)",
                           "a = Add(e, float{1}) m = Mul(a, x) y = Div(m, float{2})",
                           "h = Mul(e, float{0.5}) a = Add(float{0.5}, h) y = Mul(x, a)"}) {
    expect_simplified(on_vector(fmt::format("d = Mul(x, float{{0.70710678}}) e = Erf(d) {}", tail)),
                      "Gelu(x)");
  }
}

TEST(Gelu, TanhSpellings) {
  for (const char* head :
       {"p = Pow(x, float{3}) c = Mul(p, float{0.044715}) s = Add(x, c) i = Mul(s, float{0.7978846})",
        "q = Mul(x, x) p = Mul(x, q) c = Mul(float{0.044715}, p) s = Add(c, x) i = Mul(float{0.7978846}, s)",
        "k = Mul(x, float{0.044715}) q = Mul(k, x) s = Add(q, float{1}) l = Mul(x, float{0.7978846}) i = "
        "Mul(l, s)"}) {
    expect_simplified(
        on_vector(fmt::format("{} t = Tanh(i) a = Add(t, float{{1}}) h = Mul(x, float{{0.5}}) y = Mul(h, a)",
                              head)),
        "Gelu<approximate=tanh>(x)");
  }
}

TEST(Gelu, NearMisses) {
  expect_refused(on_vector(erf_gelu), Why::opset_too_old, "Gelu needs opset 20, found 17", 17);
  expect_kept(on_vector(
      "d = Div(x, float{1.41}) e = Erf(d) a = Add(e, float{1}) m = Mul(x, a) y = Mul(m, float{0.5})"));
  expect_refused(on_vector("d = Div(x, float{1.4142135}) e = Erf(d) a = Add(e, float{1}) m = Mul(x, a) "
                           "h = Mul(m, float{0.5}) [other] y = Sub(h, e)"),
                 Why::value_escapes, "'e' is also used by node 'other'");
}

TEST(Silu, Spellings) {
  constexpr std::string_view divisor = "n = Neg(x) e = Exp(n) d = Add(e, float{1})";
  for (const char* tail :
       {"y = Div(x, d)", "s = Reciprocal(d) y = Mul(x, s)", "s = Div(float{1}, d) y = Mul(x, s)"})
    expect_simplified(on_vector(fmt::format("{} {}", divisor, tail)), "Mul(x, Sigmoid(x))");
  expect_simplified(on_vector("y = Swish(x)"), "Mul(x, Sigmoid(x))", 24);
  expect_simplified(on_vector("y = Swish<alpha = 2.0>(x)"), "Mul(x, Sigmoid(Mul(x, 2)))", 24);
}

TEST(HardSwish, Spellings) {
  constexpr std::string_view relu6 = "a = Add(x, float{3}) c = Clip(a, float{0}, float{6})";
  for (const char* tail : {"m = Mul(x, c) y = Div(m, float{6})", "g = Div(c, float{6}) y = Mul(g, x)",
                           "h = Mul(x, float{0.16666667}) y = Mul(h, c)"}) {
    expect_simplified(on_vector(fmt::format("{} {}", relu6, tail)), "HardSwish(x)");
  }
  expect_simplified(
      on_vector("a = Add(x, float{3}) r = Relu(a) c = Min(r, float{6}) m = Mul(x, c) y = Div(m, float{6})"),
      "HardSwish(x)");
  expect_simplified(on_vector("g = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, g)"), "HardSwish(x)");
  expect_kept(on_vector("g = HardSigmoid(x) y = Mul(x, g)"));
}

TEST(HardSigmoid, Spellings) {
  expect_simplified(on_vector("a = Add(x, float{3}) c = Clip<min = 0.0, max = 6.0>(a) y = Div(c, float{6})"),
                    "HardSigmoid<alpha=0.1667, beta=0.5>(x)", 9);
  expect_simplified(
      on_vector("m = Mul(x, float{0.2}) a = Add(m, float{0.5}) y = Clip(a, float{0}, float{1})"),
      "HardSigmoid<alpha=0.2, beta=0.5>(x)");
  expect_simplified(on_vector("a = Add(x, float{1}) d = Div(a, float{4}) y = Clip(d, float{0}, float{1})"),
                    "HardSigmoid<alpha=0.25, beta=0.25>(x)");
  expect_kept(on_vector("a = Add(x, float{3}) c = Clip(a, float{0}, float{6}) y = Div(c, float{5})"));
  expect_kept(on_vector("a = Add(x, float{3}) c = Clip(a, float{-1}, float{6}) y = Div(c, float{6})"));
  expect_refused(
      graph("double[2] x", "double[2]", "a = Add(x, double{0.5}) y = Clip(a, double{0}, double{1})"),
      Why::unsupported_type, "found float64");
}

TEST(Clip, FromTwoLimits) {
  constexpr std::string_view limits = "a = Max(float{-0.5}, x) y = Min(a, float[1]{0.25})";
  expect_simplified(on_vector(limits), "Clip(x, -0.5, 0.25)");
  expect_simplified(on_vector(limits), "Clip<max=0.25, min=-0.5>(x)", 10);
  expect_simplified(on_vector("a = Relu(x) y = Relu(a)"), "Relu(x)");
  expect_kept(on_vector("a = Min(x, float{-1}) y = Max(a, float{1})"));
}

std::string normalizing(std::string_view tail, std::string_view axes = "int64[1]{-1}") {
  return graph(
      "float[N,4,9] x, float[9] Gain, float[9] Bias", "float[N,4,9]",
      fmt::format("m = ReduceMean(x, {0}) c = Sub(x, m) q = Pow(c, float{{2}}) v = ReduceMean(q, {0}) "
                  "p = Add(v, float{{0.001}}) s = Sqrt(p) {1}",
                  axes, tail));
}

TEST(LayerNorm, Spellings) {
  for (const char* tail :
       {"n = Div(c, s) g = Mul(n, Gain) y = Add(g, Bias)", "g = Mul(Gain, c) n = Div(g, s) y = Add(Bias, n)",
        "r = Pow(p, float{-0.5}) again = Sub(x, m) n = Mul(again, r) g = Mul(Gain, n) y = Add(g, Bias)",
        "r = Reciprocal(s) k = Mul(r, Gain) a = Mul(x, k) b = Mul(m, k) d = Sub(Bias, b) y = Add(a, d)"}) {
    expect_simplified(normalizing(tail),
                      "LayerNormalization<axis=-1, epsilon=0.001>(x, float32[9], float32[9])");
  }
  expect_simplified(normalizing("y = Div(c, s)", "int64[2]{2, 1}"),
                    "LayerNormalization<axis=-2, epsilon=0.001>(x, float32[4, 9])");
  expect_simplified(graph("float[N,3] x", "float[N,3]",
                          R"(m = ReduceMean<axes = [1]>(x) q = Mul(x, x) e = ReduceMean<axes = [1]>(q)
      mm = Mul(m, m) v = Sub(e, mm) p = Add(v, float{0.5}) s = Sqrt(p) c = Sub(x, m) n = Div(c, s) y = Add(n, float[1,3]{1, 2, 3}))"),
                    "LayerNormalization<axis=-1, epsilon=0.5>(x, [1, 1, 1], [1, 2, 3])", 17);
}

TEST(LayerNorm, AScaleAlongAnotherAxisStaysOutside) {
  expect_simplified(normalizing("n = Div(c, s) y = Mul(n, float[4,1]{1, 2, 3, 4})"),
                    "Mul(LayerNormalization<axis=-1, epsilon=0.001>(x, float32[9]), [[1, 2, 3, 4]])");
}

TEST(LayerNorm, NearMisses) {
  expect_refused(normalizing("y = Div(c, s)", "int64[1]{1}"), Why::unsupported_attribute, "axes [-2]");
  expect_refused(normalizing("y = Div(c, s)", "int64[3]{0, 1, 2}"), Why::unknown_shape, "no fixed size");
  expect_kept(normalizing("y = Div(x, s)"));
}

std::string attending(std::string_view logits, std::string_view type = "float") {
  return graph(
      fmt::format(
          "{0}[N,2,S,4] q, {0}[N,2,S,4] k, {0}[N,2,S,4] v, {0}[N,1,1,S] mask, bool[S,S] keep, {0} Scale",
          type),
      fmt::format("{}[N,2,S,4]", type),
      fmt::format("t = Transpose<perm = [0, 1, 3, 2]>(k) {} w = Softmax(l) y = MatMul(w, v)", logits));
}

TEST(Attention, HasOneScaleOnItsScores) {
  constexpr std::string_view scores = "Mul(MatMul(q, Transpose<perm=[0, 1, 3, 2]>(k)), 0.25)";
  for (const char* spelling :
       {"a = Mul(q, float{0.25}) s = MatMul(a, t)", "b = Div(t, float{4}) s = MatMul(q, b)",
        "a = Mul(q, float[1]{0.5}) b = Mul(float[1]{0.5}, t) s = MatMul(a, b)",
        "m = MatMul(q, t) s = Div(m, float{4})",
        "b = Mul(k, float{0.25}) u = Transpose<perm = [0, 1, 3, 2]>(b) s = MatMul(q, u)"}) {
    for (const auto& [mask, masked] :
         {std::pair{"l = Identity(s)", std::string(scores)},
          std::pair{"l = Add(mask, s)", fmt::format("Add(mask, {})", scores)},
          std::pair{"l = Where(keep, s, float{-99})", fmt::format("Where(keep, {}, -99)", scores)}}) {
      expect_simplified(attending(fmt::format("{} {}", spelling, mask)),
                        fmt::format("MatMul(Softmax({}), v)", masked));
    }
  }
}

TEST(Attention, CountsAScaleOnceForEachOperandThatHasIt) {
  expect_simplified(graph("float[N,3,3] x", "float[N,3,3]",
                          "a = Mul(x, float{0.5}) s = MatMul(a, a) w = Softmax(s) y = MatMul(w, a)"),
                    "MatMul(Softmax(Mul(MatMul(x, x), 0.25)), Mul(x, 0.5))");
}

TEST(Attention, NearMisses) {
  expect_kept(attending("m = MatMul(q, t) l = Mul(m, float{0.25})"));
  expect_kept(attending("a = Mul(q, float[4]{1, 2, 3, 4}) l = MatMul(a, t)"));
  expect_refused(attending("a = Mul(q, Scale) l = MatMul(a, t)", "float16"), Why::unsupported_type,
                 "overflow float16");
}

}  // namespace
}  // namespace planish
