#pragma once

#include "base/files.h"
#include "base/tensor.h"

namespace planish {

/// Uploads, by the digest of their contents. The job's folder has its own link to each that it uses, so the
/// cache, which other jobs share, may drop any at any time.
class Store {
 public:
  Store(Path cache, const Path& job, size_t cache_bytes);

  /// Whether the job has it now, perhaps from the cache.
  bool claim(const std::string& digest) const;
  void append(const std::string& digest, std::span<const std::byte> piece, bool is_last) const;
  void trim() const;
  /// Empties the cache if the disk has less room than that.
  void make_room(size_t bytes) const;

  Path path(const std::string& digest) const { return own_ / digest; }
  /// Mapped, not read.
  Tensor tensor(const std::string& digest, DType dtype, Shape shape) const;

 private:
  Path cached(const std::string& digest) const { return cache_ / (digest + ".cached"); }

  Path cache_;
  Path own_;
  size_t cache_bytes_;
};

}  // namespace planish
