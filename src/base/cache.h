#pragma once

#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"

namespace planish {

/// Removes the oldest `.cached` files of a folder, until the rest fit.
void trim_cache(const Path& folder, size_t most_bytes);

/// A file of something that can be computed again. It holds a line with its kind and format version, its
/// contents, and the digest of both.
class CacheEntry {
 public:
  CacheEntry(const Path& folder, std::string_view kind, int version, const Digest& key);

  /// Empty if the file is missing, damaged or of another version.
  std::string read() const;
  /// Writes atomically, and removes the oldest entries of the folder that take it past 2 GiB.
  void write(std::string_view contents) const;

 private:
  Path path_;
  std::string header_;
};

// Numbers, structs of numbers, and vectors or strings of those, as little-endian bytes.

template <typename T>
void put(std::string& bytes, const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else {
    put(bytes, uint64_t{value.size()});
    bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(value[0]));
  }
}

template <typename T>
T take(std::string_view& bytes) {
  const auto take_into = [&](void* into, size_t size) {
    if (size > 0) std::memcpy(into, bytes.data(), size);
    bytes.remove_prefix(size);
  };
  T value{};
  if constexpr (std::is_trivially_copyable_v<T>) {
    if (bytes.size() < sizeof(T)) fail("a cache entry is cut short");
    take_into(&value, sizeof(T));
  } else {
    const auto count = take<uint64_t>(bytes);
    if (count > bytes.size() / sizeof(value[0])) fail("a cache entry is cut short");
    value.resize(count);
    take_into(value.data(), count * sizeof(value[0]));
  }
  return value;
}

}  // namespace planish
