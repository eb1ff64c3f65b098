#include "device/protocol/channel.h"

#include <gmock/gmock.h>

#include "base/process.h"
#include "base/shell.h"
#include "device/protocol/wire.h"

namespace planish {
namespace {

void wait_briefly(Channel::Seconds silence) {
  if (silence.count() > 10) fail("silence");
}

TEST(Channel, EveryKindOfTensorAndNameComesBackTheSame) {
  const Process echo({"cat"});
  Channel channel(echo.socket(), echo.socket());
  const Signature signature{{{"not UTF-8 \xff", {DType::float32, Dims{{2}, {-1, "N"}}}}}, {{"unknown rank"}}};
  const Message sent{
      {{"signature", signature}},
      {Tensor{}, Tensor::scalar(1.5F), Tensor::zeros(DType::int4, {3}), Tensor::zeros(DType::int64, {0, 2}),
       Tensor::strings({2}, {"a", std::string(1, '\0')}), Tensor::zeros(DType::float16, {4'000'000})}};
  const std::jthread sender([&] { channel.send(sent); });
  const Message received = channel.receive(wait_briefly);
  EXPECT_TRUE(received.tensors == sent.tensors);
  const Signature found = received.head["signature"];
  EXPECT_EQ(found.inputs[0].name, signature.inputs[0].name);
  EXPECT_EQ(found.inputs[0].type, signature.inputs[0].type);
  EXPECT_EQ(found.outputs[0].type, TensorType{});
}

TEST(Channel, StrayTextAndAnEarlyEndAreErrors) {
  const Process chatter({"echo", "a stray line"});
  EXPECT_THAT([&] { Channel(chatter.socket(), -1).receive(wait_briefly); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("something else writes")));
  const Process silent({"true"});
  EXPECT_THROW(Channel(silent.socket(), -1).receive(wait_briefly), Closed);
}

TEST(Shell, WordsStayText) {
  const std::string word = R"(a 'b' "$HOME" `c` \ *;)";
  const Process shell({"sh", "-c", shell_line(std::vector<std::string>{"printf", "%s", word})});
  std::string printed(word.size(), ' ');
  Channel(shell.socket(), -1).read(std::as_writable_bytes(std::span(printed)), wait_briefly);
  EXPECT_EQ(printed, word);
}

TEST(Shell, ALineSplitsAsInTheShell) {
  EXPECT_THAT(shell_words(R"( env A='b c'  d\ e "f\"\g" '' $h)"),
              testing::ElementsAre("env", "A=b c", "d e", R"(f"\g)", "", "$h"));
  EXPECT_THROW(shell_words("it's"), UsageError);
}

}  // namespace
}  // namespace planish
