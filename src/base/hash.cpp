#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <array>

#include "base/tensor.h"

namespace planish {

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Hasher& Hasher::add(std::span<const std::byte> bytes) {
  const XXH128_hash_t part = XXH3_128bits(bytes.data(), bytes.size());
  const std::array<uint64_t, 4> link{state_.high, state_.low, part.high64, part.low64};
  const XXH128_hash_t chained = XXH3_128bits(link.data(), sizeof(link));
  state_ = {chained.high64, chained.low64};
  return *this;
}

Hasher& Hasher::add(const Tensor& tensor) {
  add(static_cast<int64_t>(tensor.dtype())).add(std::as_bytes(std::span(tensor.shape())));
  if (tensor.dtype() != DType::string) return add(tensor.bytes());
  for (const std::string& text : tensor.string_values()) add(text);
  return *this;
}

}  // namespace planish
