#include "runtime/onnxruntime/messages.h"

#include <array>
#include <regex>

namespace planish::ort {
namespace {

struct Rule {
  std::regex noise;
  const char* replacement;
};

// std::regex recurses once for each character, and some messages quote a whole node with its subgraphs.
constexpr size_t longest_message = 1500;

}  // namespace

std::string plain_message(std::string_view message) {
  static const auto rules = std::to_array<Rule>({
      {std::regex(R"(\s+)"), " "},
      {std::regex(R"(^Load model from .*? failed:|^Failed to load model with error: )"), ""},
      {std::regex(R"(Exception during \w+: |\[ONNXRuntimeError\] : \d+ : \w+ : )"), ""},
      // ORT_ENFORCE and ORT_THROW give the source's path and the function's whole signature.
      {std::regex(R"(/\S+\.(cc|cpp|h):\d+ [^(]*(\(([^()]|\([^()]*\))*\)[^ (]*( const[^ (]*)?)+)"
                  R"(( \[with [^\]]*\])? ?)"),
       "\n"},
      // ORT_RETURN_IF gives the two bare names.
      {std::regex(R"(\w+\.(cc|cpp|h):\d+ \S+ ?)"), "\n"},
      // The line break marks where the failed condition starts. It is kept if no explanation follows.
      {std::regex(R"(\n(.*? was false\. (?=\S))?)"), ""},
      {std::regex(R"(Non-zero status code returned while running (\S+) node\. Name:'' Status Message:)"),
       "$1 node:"},
      {std::regex(R"(Non-zero status code returned while running (\S+) node\. Name:('.*?') Status Message:)"),
       "$1 node $2:"},
      {std::regex(R"(^ +|[ .]+$)"), ""},
  });
  std::string text(message.substr(0, longest_message));
  for (const Rule& rule : rules) text = std::regex_replace(text, rule.noise, rule.replacement);
  return text;
}

}  // namespace planish::ort
