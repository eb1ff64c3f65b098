#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace planish {

class Tensor;

/// A 128-bit XXH3 digest, for cache keys and fingerprints. It does not resist forgery.
struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  std::string hex() const;
  auto operator<=>(const Digest&) const = default;
};

/// Digests a sequence of parts; where one part ends and the next starts is part of the result.
class Hasher {
 public:
  Hasher& add(std::span<const std::byte> bytes);
  Hasher& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  Hasher& add(int64_t number) { return add(std::as_bytes(std::span(&number, 1))); }
  Hasher& add(const Digest& digest) { return add(std::as_bytes(std::span(&digest, 1))); }
  Hasher& add(const Tensor& tensor);

  Digest digest() const { return state_; }

 private:
  Digest state_;
};

}  // namespace planish
