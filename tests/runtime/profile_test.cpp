#include <chrono>
#include <thread>

#include "runtime/models.h"
#include "support/errors.h"

namespace planish {
namespace {

using testing::_;
using testing::ElementsAre;

auto is_layer(const auto& name, const char* op, bool integer, auto mean_ms, bool on_cpu) {
  using testing::Field;
  return AllOf(Field(&Layer::name, name), Field(&Layer::op, op), Field(&Layer::integer, integer),
               Field(&Layer::mean_ms, mean_ms), Field(&Layer::on_cpu, on_cpu));
}

TEST(LayerTimes, TellsIntegerKernelsFromConversions) {
  const auto session = load(R"(
    g (float[1,1,4,4] x) => (float[1,1,2,2] y) <float s = {0.1}, uint8 z = {0}, int8[1,1,1,1] w = {3}, int8 wz = {0}> {
      q = QuantizeLinear(x, s, z)
      c = QLinearConv(q, s, z, w, s, wz, s, z)
      p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
      d = DequantizeLinear(p, s, z)
      y = Transpose(d)
    })",
                            {.optimize = false, .profile = true});
  session->run({filled({1, 1, 4, 4}, 1)});
  EXPECT_THAT(
      session->layer_times(0),
      ElementsAre(is_layer(_, "QuantizeLinear", false, _, true), is_layer(_, "QLinearConv", true, _, true),
                  is_layer(_, "MaxPool", true, _, true), is_layer(_, "DequantizeLinear", false, _, true),
                  is_layer(_, "Transpose", false, _, true)));
}

TEST(LayerTimes, KeepsOddNames) {
  auto model = parse_model("g (float[1] x) => (float[1] y) { y = Neg(x) }");
  const std::string name = "a \"b\",\\\n\"dur\" :9\xff";
  model.mutable_graph()->mutable_node(0)->set_name(name);
  const auto session = load(model, {.profile = true});
  session->run({filled({1}, 1)});
  EXPECT_THAT(session->layer_times(0), ElementsAre(is_layer(name, "Neg", false, _, true)));
}

TEST(LayerTimes, LeavesOutWarmUpAndCountsABodyOnce) {
  std::chrono::milliseconds pause(300);
  const auto session =
      load(R"(
    g (float[1] x, bool c) => (float y) {
      [choice] y = If(c) <
        then_branch = t () => (float a) { [slow] a = planish.runtime.Observe<slot = 0>(x) },
        else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }>
    })",
           {.profile = true, .observer = [&](const auto&...) { std::this_thread::sleep_for(pause); }});
  for (int run = 0; run < 3; ++run) {
    session->run({filled({1}, 1), Tensor::scalar(true)});
    pause = std::chrono::milliseconds(40);
  }
  EXPECT_THAT(
      session->layer_times(1),
      ElementsAre(is_layer("slow", "Observe", false, testing::AllOf(testing::Ge(40), testing::Lt(120)), true),
                  is_layer("choice", "If", false, testing::Lt(40), true)));
}

TEST(LayerTimes, ShowsThatObserversInReverseOrderFollowTheirInputs) {
  const auto session = load(R"(
    g (float[1] x) => (float[1] y, float a, float b) {
      [first] p = Neg(x)
      [second] q = Exp(p)
      [third] y = Abs(q)
      [sees_second] b = planish.runtime.Observe<slot = 1>(q)
      [sees_first] a = planish.runtime.Observe<slot = 0>(p)
    })",
                            {.profile = true, .observer = [](const auto&...) {}});
  session->run({filled({1}, 1)});
  std::string order;
  for (const Layer& layer : session->layer_times(0)) order += layer.name + " ";
  EXPECT_EQ(order, "first sees_first second sees_second third ");
}

TEST(LayerTimes, NeedsARecordedRun) {
  const std::string graph = "g (float[1] x) => (float[1] y) { y = Neg(x) }";
  EXPECT_THAT([&] { load(graph)->layer_times(0); }, fails_with("'m.onnx'", "not recording"));
  EXPECT_THAT([&] { load(graph, {.profile = true})->layer_times(0); }, fails_with("recorded 0 runs"));
}

}  // namespace
}  // namespace planish
