#include "agent/store.h"

#include <fstream>

#include "base/cache.h"

namespace planish {

namespace fs = std::filesystem;

Store::Store(Path cache, const Path& job, size_t cache_bytes)
    : cache_(std::move(cache)), own_(job / "uploads"), cache_bytes_(cache_bytes) {
  fs::create_directories(cache_);
  fs::create_directories(own_);
}

bool Store::claim(const std::string& digest) const {
  std::error_code missing;
  fs::create_hard_link(cached(digest), path(digest), missing);
  if (missing) return false;
  // Uploads are not synced to the disk, so a power cut may have damaged one.
  if (Hasher().add(MappedFile(path(digest)).bytes()).digest().hex() != digest) {
    fs::remove(cached(digest), missing);
    fs::remove(path(digest));
    return false;
  }
  fs::last_write_time(path(digest), fs::file_time_type::clock::now(), missing);
  return true;
}

void Store::append(const std::string& digest, std::span<const std::byte> piece, bool is_last) const {
  std::ofstream file(path(digest), std::ios::binary | std::ios::app);
  file.write(reinterpret_cast<const char*>(piece.data()), std::ssize(piece));
  file.close();
  if (!file) fail_with_errno("store the model in", cache_.parent_path());
  std::error_code exists;
  if (is_last) fs::create_hard_link(path(digest), cached(digest), exists);
}

void Store::trim() const { trim_cache(cache_, cache_bytes_); }

void Store::make_room(size_t bytes) const {
  if (fs::space(own_).available < bytes) trim_cache(cache_, 0);
}

Tensor Store::tensor(const std::string& digest, DType dtype, Shape shape) const {
  const auto file = std::make_shared<MappedFile>(path(digest));
  return Tensor::view(dtype, std::move(shape), file->bytes(), file);
}

}  // namespace planish
