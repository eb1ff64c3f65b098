#include "runtime/tensorrt/console.h"

#include <fmt/format.h>

#include "runtime/text.h"

namespace planish::tensorrt {
namespace {

// 8601 is 8.6.1, and 101601 is 10.16.1.
std::string version_in(std::string_view banner) {
  const int number = static_cast<int>(leading_number(between(banner, "[TensorRT v", "]")).value_or(0));
  const int major_unit = number < 10000 ? 1000 : 10000;
  return number == 0 ? ""
                     : fmt::format("{}.{}.{}", number / major_unit, number % major_unit / 100, number % 100);
}

std::string one_line(std::string_view text) {
  std::string line(text.substr(0, text.find_last_not_of(" \n") + 1));
  std::ranges::replace(line, '\n', ' ');
  return line;
}

}  // namespace

Console::Console(std::string_view text) {
  constexpr size_t stamp_size = std::string_view("[01/31/2026-12:00:00] ").size();
  bool may_continue = false;
  for (std::string_view line : split(text, "\n")) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.starts_with("&&&& ")) {
      if (version_.empty()) version_ = version_in(line);
      passed_ |= line.starts_with("&&&& PASSED");
      may_continue = false;
    } else if (line.size() >= stamp_size + 3 && line[0] == '[' && line.substr(stamp_size - 2, 3) == "] [") {
      std::string_view message = line.substr(std::min(stamp_size + 4, line.size()));
      if (message.starts_with("[TRT] ")) message.remove_prefix(6);
      messages_.push_back({line[stamp_size + 1], std::string(message)});
      may_continue = true;
    } else if (may_continue) {
      messages_.back().text += fmt::format("\n{}", line);
    }
  }
  std::erase_if(messages_, [](const Message& message) { return message.severity == 'V'; });
}

std::optional<std::string> Console::text(std::string_view label) const {
  for (const Message& message : messages_) {
    if (message.text.starts_with(label)) return std::string(between(message.text, label));
  }
  return std::nullopt;
}

std::optional<double> Console::number(std::string_view label) const {
  return leading_number(text(label).value_or(""));
}

std::optional<double> Console::statistic(std::string_view label, std::string_view name) const {
  return leading_number(between(text(fmt::format("{}: ", label)).value_or(""), fmt::format("{} = ", name)));
}

std::optional<double> Console::instability() const {
  return number("* GPU compute time is unstable, with coefficient of variance = ");
}

InputShapes Console::input_shapes() const {
  InputShapes shapes;
  for (const Message& message : messages_) {
    if (!message.text.starts_with("Input binding for ")) continue;
    Shape& shape = shapes[std::string(between(message.text, " for ", " with dimensions "))];
    for (const std::string_view size : split(between(message.text, " with dimensions ", " "), "x")) {
      if (const auto number = leading_number(size)) shape.push_back(static_cast<int64_t>(*number));
    }
  }
  return shapes;
}

bool Console::guessed_shapes() const {
  return std::ranges::any_of(messages_, [](const Message& message) {
    return mentions(message.text, "Automatically setting") ||
           mentions(message.text, "Automatically overriding");
  });
}

std::string Console::first_error() const {
  std::string op;
  std::string number;
  std::string node;
  for (const auto& [severity, text] : messages_) {
    if ((severity != 'E' && severity != 'F') || mentions(text, "--- End node ---")) continue;
    if (mentions(text, "While parsing node number")) {
      number = between(text, "node number ", " ");
      op = between(text, " [", " -> ");
      node = between(text, "-> \"", "\"]");
    } else if (mentions(text, "--- Begin node ---")) {
      if (const auto name = between(text, "\nname: \"", "\"\n"); !name.empty()) node = name;
    } else if (!text.starts_with("input: ") && !mentions(text, "\nop_type: ")) {
      return (op.empty() ? "" : fmt::format("{} node '{}' (number {}): ", op, node, number)) + one_line(text);
    } else if (const auto name = between(text, "\nname: \"", "\"\n"); !name.empty()) {
      // 8.6 prints the node as a message of its own.
      node = name;
    }
  }
  return "";
}

}  // namespace planish::tensorrt
