#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/signature.h"

namespace planish::tensorrt {

/// What trtexec printed, on standard output and standard error.
class Console {
 public:
  explicit Console(std::string_view text);

  /// As "10.3.0"; empty if the text is not trtexec's.
  const std::string& version() const { return version_; }
  /// A crash, or a bad option in 11, prints neither PASSED nor FAILED.
  bool passed() const { return passed_; }

  /// The rest of the first message that starts with `label`. Verbose messages do not count.
  std::optional<std::string> text(std::string_view label) const;
  std::optional<double> number(std::string_view label) const;
  /// In milliseconds, from a line of the summary: ("GPU Compute Time", "median").
  std::optional<double> statistic(std::string_view label, std::string_view name) const;
  /// The coefficient of variation in percent, if trtexec calls the timing unstable.
  std::optional<double> instability() const;

  /// The shapes that the inputs had in the run.
  InputShapes input_shapes() const;
  /// Whether it ran with sizes that it made up, since it was given none.
  bool guessed_shapes() const;

  /// The first error that gives a cause, with the node if the parser names one. Empty if there is none.
  std::string first_error() const;

 private:
  struct Message {
    char severity;
    /// With its further lines.
    std::string text;
  };

  std::vector<Message> messages_;
  std::string version_;
  bool passed_ = false;
};

}  // namespace planish::tensorrt
