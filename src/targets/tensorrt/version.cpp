#include "targets/tensorrt/version.h"

#include <regex>

#include "base/error.h"

namespace planish::tensorrt {

int Version::opset() const {
  if (*this >= Version{11, 5}) return 25;
  if (*this >= Version{10, 15}) return 24;
  // 10.0 reads opset 20, but not yet its Gelu.
  return *this >= Version{10, 1} ? 20 : 17;
}

std::string Version::text() const { return fmt::format("{}.{}", major, minor); }

Version parse_version(std::string_view text) {
  if (text.empty() || text == "10") return {10, 3};
  std::match_results<std::string_view::const_iterator> parts;
  Version version;
  if (std::regex_match(text.begin(), text.end(), parts,
                       std::regex(R"((\d{1,2})(?:\.(\d{1,2}))?(?:\.\d{1,3}){0,2})")))
    version = {std::stoi(parts[1]), parts[2].matched ? std::stoi(parts[2]) : 0};
  if (version < Version{8, 6} || version.major > 11)
    fail<UsageError>("the target version '{}' is not one of TensorRT's from 8.6 to 11, such as 10.3", text);
  return version;
}

}  // namespace planish::tensorrt
