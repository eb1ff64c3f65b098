#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace planish::tensorrt {

struct Version {
  int major = 0;
  int minor = 0;

  /// The newest that its ONNX parser is documented to read.
  int opset() const;
  /// It has no flags for precisions, and computes in the types that the graph has.
  bool is_strongly_typed() const { return major >= 11; }
  std::string text() const;
  auto operator<=>(const Version&) const = default;
};

/// "8.6", "10.3.0" or "11"; empty and "10" are 10.3. Throws a UsageError.
Version parse_version(std::string_view text);

}  // namespace planish::tensorrt
