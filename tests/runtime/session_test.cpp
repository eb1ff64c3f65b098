#include <cstdlib>
#include <iostream>
#include <thread>

#include "runtime/models.h"
#include "support/errors.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::StrEq;
using testing::ThrowsMessage;

const std::string negate = "g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }";

TEST(Session, RunsAFile) {
  const TemporaryFolder folder;
  write_file(folder.path() / "m.onnx", parse_model(negate).SerializeAsString());
  const auto session = onnxruntime().load(ModelFile{folder.path() / "m.onnx"});
  EXPECT_THAT(session->run({filled({3, 2}, 2)}), ElementsAre(filled({3, 2}, -2)));
  EXPECT_THAT(session->run({filled({0, 2}, 2)}), ElementsAre(filled({0, 2}, 0)));
}

TEST(Session, DescribesPortsAndMetadata) {
  auto model = parse_model(R"(
    g (float[N,?,3] x, int64 scalar, bool[] unranked, float[1] w) => (float[N,?,3] y) <float[1] w = {2}> {
      y = Mul(x, w)
    })");
  auto& entry = *model.add_metadata_props();
  entry.set_key("colour");
  entry.set_value("red");
  const Signature signature = load(model)->signature();
  ASSERT_EQ(signature.inputs.size(), 3);
  EXPECT_EQ(signature.inputs[0].name, "x");
  EXPECT_EQ(signature.inputs[0].type, (TensorType{DType::float32, Dims{{.symbol = "N"}, {}, {.size = 3}}}));
  EXPECT_EQ(signature.inputs[1].type, (TensorType{DType::int64, Dims{}}));
  EXPECT_EQ(signature.inputs[2].type, TensorType{DType::boolean});
  EXPECT_EQ(signature.outputs.at(0).name, "y");
  EXPECT_EQ(signature.metadata, (Metadata{{"colour", "red"}}));
}

TEST(Session, CarriesStringsAndPackedTypes) {
  const Tensor words = Tensor::strings({3}, {"", "één", std::string("a\0b", 3)});
  EXPECT_THAT(load("g (string[N] x) => (string[N] y) { y = Identity(x) }")->run({words}), ElementsAre(words));

  Tensor nibbles = Tensor::zeros(DType::int4, {4});
  nibbles.mutable_bytes()[0] = std::byte{0xF1};
  nibbles.mutable_bytes()[1] = std::byte{0x07};
  const auto session = load(R"(
    g (int4[4] x) => (float[4] y, int4[4] z) <float s = {2}> {
      y = DequantizeLinear(x, s)
      z = QuantizeLinear<output_dtype = 22>(y, s)
    })",
                            {.optimize = false});
  EXPECT_THAT(session->run({nibbles}), ElementsAre(Tensor::vector<float>({2, -2, 14, 0}), nibbles));
}

TEST(Session, OutputsOutliveTheSessionAndTheFeed) {
  std::vector<Tensor> outputs;
  {
    const auto session = load(R"(
      g (float[N] x) => (float[N] y, float[N] x, float[N] same, float[5000] c) <int64[1] n = {5000}> {
        y = Neg(x)
        same = Identity(x)
        c = ConstantOfShape<value = float[1] {7}>(n)
      })");
    outputs = session->run({filled({5000}, 1)});
    session->run({filled({5000}, 9)});
  }
  const Tensor reuses_freed_memory = filled({5000}, 5);
  EXPECT_THAT(outputs,
              ElementsAre(filled({5000}, -1), filled({5000}, 1), filled({5000}, 1), filled({5000}, 7)));
}

TEST(Session, PassesOverWhatIsNotATensor) {
  const auto session = load(R"(
    g (float[N,2] x, optional(float[1]) o) => (seq(map(int64, float)) scores, bool given) {
      scores = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x)
      given = OptionalHasElement(o)
    })");
  EXPECT_EQ(session->signature().inputs[1].type, TensorType{});
  EXPECT_EQ(session->signature().outputs[0].type, TensorType{});
  EXPECT_THAT(session->run({filled({1, 2}, 1), {}}), ElementsAre(Tensor{}, Tensor::scalar(false)));
  EXPECT_THAT(session->run({filled({1, 2}, 1), filled({1}, 1)}), ElementsAre(Tensor{}, Tensor::scalar(true)));
}

TEST(Session, TakesWeightsFromBesideTheProtobuf) {
  auto model =
      parse_model("g (float[1,512] x) => (float[1,8] y) { h = MatMul(x, w) i = MatMul(x, v) y = Add(h, i) }");
  ModelImage image;
  for (const char* name : {"w", "v"}) {
    auto& weight = *model.mutable_graph()->add_initializer();
    weight.set_name(name);
    weight.set_data_type(onnx::TensorProto::FLOAT);
    weight.add_dims(512);
    weight.add_dims(8);
    weight.set_data_location(onnx::TensorProto::EXTERNAL);
    auto& location = *weight.add_external_data();
    location.set_key("location");
    location.set_value("nowhere");
    image.weights.emplace_back(name, filled({512, 8}, 2));
  }
  image.proto = model.SerializeAsString();
  const auto session = onnxruntime().load(image);
  std::ranges::fill(image.weights[0].second.mutable_values<float>(), 0);
  EXPECT_THAT(session->run({filled({1, 512}, 1)}), ElementsAre(filled({1, 8}, 2048)));
}

TEST(Session, RefusesAFeedThatDoesNotFit) {
  const auto session = load(negate);
  EXPECT_THAT([&] { session->run({}); }, fails_with("'m.onnx'", "(x), found 0"));
  EXPECT_THAT([&] { session->run({filled({1, 3}, 0)}); }, fails_with("input 'x'", "[N, 2], found [1, 3]"));
  EXPECT_THAT([&] { session->run({Tensor::zeros(DType::int8, {1, 2})}); },
              fails_with("input 'x'", "float32", "int8"));
}

TEST(Session, FailsInOnePlainLineAndPrintsNothing) {
  const TemporaryFolder folder;
  const Path cut = folder.path() / "cut.onnx";
  write_file(cut, parse_model(negate).SerializeAsString().substr(0, 30));
  auto future = parse_model(negate);
  future.set_ir_version(99);
  const auto reshape = load("g (float[N] x) => (float[2] y) <int64[1] s = {2}> { [r] y = Reshape(x, s) }");

  testing::internal::CaptureStderr();
  EXPECT_THAT([&] { onnxruntime().load(ModelFile{folder.path() / "none.onnx"}); },
              fails_with("none.onnx", "No such file"));
  EXPECT_THAT([&] { onnxruntime().load(ModelFile{cut}); },
              ThrowsMessage<Error>(
                  StrEq("ONNX Runtime cannot load '" + cut.string() + "': Protobuf parsing failed")));
  EXPECT_THAT([&] { load(future); }, fails_with("load 'm.onnx': Unsupported model IR version: 99"));
  EXPECT_THAT([&] { reshape->run({filled({3}, 0)}); },
              fails_with("run 'm.onnx': Reshape node 'r': The input tensor cannot be reshaped"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(LibraryDeathTest, NamesThePackageToInstall) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, in which nothing is loaded yet.
  const auto load_from = [](const char* file) {
    ::setenv("PLANISH_ONNXRUNTIME", file, 1);
    try {
      onnxruntime();
    } catch (const Error& error) {
      std::cerr << error.what();
      std::_Exit(1);
    }
  };
  EXPECT_DEATH(load_from("absent.so"), "absent.so.*pip install onnxruntime");
  EXPECT_DEATH(load_from("libm.so.6"), "'libm.so.6' is not ONNX Runtime");
}

const std::string observed = R"(
  g (float[N,2] x) => (float[N,2] y, float a, float b) {
    y = Neg(x)
    a = planish.runtime.Observe<slot = 3>(x)
    b = planish.runtime.Observe<slot = 8>(y)
  })";

TEST(Observe, HandsEachTensorToTheObserver) {
  std::map<int64_t, Tensor> seen;
  const auto session = load(observed, {.observer = [&](int64_t slot, const Shape& shape, auto values) {
                              seen[slot] = Tensor::from<float>(shape, {values.begin(), values.end()});
                            }});
  EXPECT_EQ(session->run({filled({4, 2}, 5)})[1], Tensor::scalar(0.0F));
  EXPECT_EQ(seen, (std::map<int64_t, Tensor>{{3, filled({4, 2}, 5)}, {8, filled({4, 2}, -5)}}));
  EXPECT_THAT([] { load(observed); }, fails_with("Observe"));
}

TEST(Observe, ThrowsToTheRunThatFailed) {
  struct Refused {
    float value;
  };
  const auto session = load(observed, {.observer = [](int64_t slot, const Shape&, auto values) {
                              if (slot == 3 && values[0] > 0) throw Refused{values[0]};
                            }});
  std::vector<std::jthread> threads;
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    threads.emplace_back([&session, value] {
      for (int run = 0; run < 100; ++run) {
        EXPECT_THAT([&] { session->run({filled({1, 2}, value)}); },
                    testing::Throws<Refused>(testing::Field(&Refused::value, value)));
        EXPECT_EQ(session->run({filled({1, 2}, -value)})[0], filled({1, 2}, value));
      }
    });
  }
}

}  // namespace
}  // namespace planish
