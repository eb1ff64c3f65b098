#include "rewrite/equivalence.h"
#include "support/errors.h"
#include "support/quantization.h"
#include "training/quantization.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::Field;

// Its constants with capital initials are variables.
Model trainable(std::string_view text) {
  Model model = normalized(text);
  for (const Value& value : model.graph().values)
    model.edit(value).is_variable = value.constant() && std::isupper(value.name[0]) != 0;
  return model;
}

Plan transform(Model& model, std::string_view target_name = default_target) {
  const Target target = make_target(target_name, Processor::any);
  return transform_trainable(model, target.convert, target.fuse, {}, Progress());
}

std::vector<std::string> operators(const Model& model) {
  std::vector<std::string> found;
  for (const Node& node : model.graph().nodes) found.push_back(node.op);
  return found;
}

TEST(Trainable, KeepsVariablesThatAConstantWouldLose) {
  Model model = trainable(
      R"(g (float[2,4] x, float[4,4] W) => (float[2,4] y) <float Gain = {1}, float one = {1}, float Rate = {0.5}> {
      a = Mul(x, Gain) b = Mul(a, one) d = Dropout(b, Rate) t = Transpose(W) y = MatMul(d, t) })");
  const Plan plan = transform(model);
  EXPECT_THAT(operators(model), ElementsAre("Mul", "Dropout", "Transpose", "MatMul"));
  EXPECT_THAT(plan.refusals, ElementsAre(Field(&Refusal::why, Why::trained_parameter),
                                         Field(&Refusal::why, Why::trained_parameter)));
  EXPECT_THAT(operators(freeze(model, Progress())), ElementsAre("Mul", "MatMul"));
}

TEST(Trainable, RecoveryLeavesAModelThatComputesTheSameInFloat) {
  for (const char* target : {"onnxruntime", "tensorrt"}) {
    Model model = trainable(
        R"(g (float[1,3,6,6] x, float[3,3,1,1] A, float[3] Shift, float[3] Mean, float[2,3,1,1] B) => (float[1,2,6,6] y)
        <float[3] Gain = {40, 1, 0.05}, float[3] Variance = {1, 2, 3}, float Rate = {0.5}> {
        a = Conv(x, A) n = BatchNormalization(a, Gain, Shift, Mean, Variance) s = Sigmoid(n) h = Mul(n, s)
        d = Dropout(h, Rate) y = Conv(d, B) })");
    set_constant(model, "B", Tensor::from<float>({2, 3, 1, 1}, {0.02F, 1, 20, -0.03F, 1, 10}));
    transform(model, target);
    TrainableQuantization job(model, {target, {{"recovery", "equalize,smooth"}}}, Progress());
    Progress progress;
    const auto recovered = job.recover(SeededData(model, 32), progress);
    EXPECT_THAT(recovered.changed, testing::Contains("B")) << target;
    check_links(job.trainable());
    EXPECT_LT(require_same_results(onnxruntime(), model, job.trainable()).error, 1e-5) << target;
    check_model(job.build(recovered.scales));
    EXPECT_THAT([&] { job.build({}); }, fails_with("has no quantizer"));
  }
}

}  // namespace
}  // namespace planish
