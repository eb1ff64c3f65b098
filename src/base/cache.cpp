#include "base/cache.h"

#include <algorithm>

namespace planish {
namespace fs = std::filesystem;

// Other processes may be doing the same, so a file can vanish at any point.
void trim_cache(const Path& folder, size_t most_bytes) {
  std::error_code gone;
  std::vector<std::pair<fs::file_time_type, Path>> files;
  for (const auto& entry : fs::directory_iterator(folder, gone)) {
    if (entry.path().extension() == ".cached") files.emplace_back(entry.last_write_time(gone), entry.path());
  }
  std::ranges::sort(files, std::greater());
  size_t total = 0;
  for (const auto& [time, path] : files) {
    const size_t size = fs::file_size(path, gone);
    total += gone ? 0 : size;
    if (total > most_bytes) fs::remove(path, gone);
  }
}

CacheEntry::CacheEntry(const Path& folder, std::string_view kind, int version, const Digest& key)
    : path_(folder / fmt::format("{}-{}.cached", kind, key.hex())),
      header_(fmt::format("planish-{} {}\n", kind, version)) {}

std::string CacheEntry::read() const {
  std::string file;
  try {
    file = read_file(path_);
  } catch (const Error&) {
    return "";
  }
  if (!file.starts_with(header_) || file.size() < header_.size() + sizeof(Digest)) return "";
  std::string_view end = std::string_view(file).substr(file.size() - sizeof(Digest));
  std::string contents = file.substr(header_.size(), file.size() - header_.size() - sizeof(Digest));
  return take<Digest>(end) == Hasher().add(header_).add(contents).digest() ? std::move(contents) : "";
}

void CacheEntry::write(std::string_view contents) const {
  std::string end;
  put(end, Hasher().add(header_).add(contents).digest());
  OutputFile file(path_);
  for (const std::string_view part : {std::string_view(header_), contents, std::string_view(end)})
    file.write(part);
  file.commit();
  trim_cache(path_.parent_path(), size_t{2} << 30);
}

}  // namespace planish
