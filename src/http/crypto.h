#pragma once

#include <memory>
#include <string>

#include "base/files.h"

namespace planish {

/// For contents and secrets that other people may choose, unlike Hasher.
class Sha256 {
 public:
  Sha256();
  Sha256& add(std::string_view bytes);
  /// Ends the digest.
  std::string hex();

 private:
  std::shared_ptr<void> state_;
};

inline std::string sha256(std::string_view bytes) { return Sha256().add(bytes).hex(); }
std::string sha256_of_file(const Path& path);
bool is_hex(std::string_view text, size_t digits);

/// Unguessable: 32 hexadecimal digits.
std::string random_id();

/// Empty if the text is not Base64.
std::string from_base64(std::string_view text);

}  // namespace planish
