#include "quant/statistics_cache.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/error.h"

// The file: the magic line, entries, and the digest of both. An entry: the tensor's digest, the extremes, the
// count of zeros, the number of bins, and a key and a count for each. All numbers are little-endian.

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "planish-statistics 1\n";
constexpr size_t most_bytes_in_a_file = size_t{64} << 20;
constexpr size_t most_bytes_in_all = size_t{512} << 20;

template <typename T>
void put(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

template <typename T>
T take(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) fail("the file is cut short");
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

std::vector<std::pair<Digest, Statistics>> decode(std::string_view file) {
  if (!file.starts_with(magic) || file.size() < magic.size() + sizeof(Digest)) return {};
  std::string_view body = file.substr(0, file.size() - sizeof(Digest));
  file.remove_prefix(body.size());
  if (take<Digest>(file) != Hasher().add(body).digest()) return {};
  body.remove_prefix(magic.size());

  std::vector<std::pair<Digest, Statistics>> entries;
  while (!body.empty()) {
    auto& [tensor, statistics] = entries.emplace_back(take<Digest>(body), Statistics{});
    statistics = {take<Range>(body), take<uint64_t>(body)};
    for (auto bins = take<uint32_t>(body); bins > 0; --bins) {
      statistics.bins.push_back({take<uint16_t>(body), take<uint64_t>(body)});
    }
  }
  return entries;
}

std::string encode(const Digest& tensor, const Statistics& statistics) {
  std::string bytes;
  put(bytes, tensor);
  put(bytes, statistics.extremes);
  put(bytes, statistics.zeros);
  put(bytes, static_cast<uint32_t>(statistics.bins.size()));
  for (const Bin& bin : statistics.bins) {
    put(bytes, bin.key);
    put(bytes, bin.count);
  }
  return bytes;
}

// Other processes may be doing the same, so a file can vanish at any point.
void remove_oldest_files(const Path& folder) {
  std::error_code gone;
  std::vector<std::pair<fs::file_time_type, Path>> files;
  for (const auto& entry : fs::directory_iterator(folder, gone)) {
    if (entry.path().extension() == ".statistics")
      files.emplace_back(entry.last_write_time(gone), entry.path());
  }
  std::ranges::sort(files, std::greater());
  size_t total = 0;
  for (const auto& [time, path] : files) {
    const size_t size = fs::file_size(path, gone);
    if (!gone && (total += size) > most_bytes_in_all) fs::remove(path, gone);
  }
}

}  // namespace

StatisticsCache::StatisticsCache(const Path& folder, const Digest& samples)
    : path_(folder / "statistics" / (samples.hex() + ".statistics")) {
  try {
    entries_ = decode(read_file(path_));
  } catch (const Error&) {
    entries_.clear();
  }
}

const Statistics* StatisticsCache::find(const Digest& tensor) const {
  const auto entry = std::ranges::find(entries_, tensor, [](const auto& known) { return known.first; });
  return entry == entries_.end() ? nullptr : &entry->second;
}

void StatisticsCache::add(const Digest& tensor, Statistics statistics) {
  entries_.emplace_back(tensor, std::move(statistics));
}

void StatisticsCache::save() const {
  std::vector<std::string> newest_first;
  size_t size = 0;
  for (const auto& [tensor, statistics] : entries_ | std::views::reverse) {
    if (size > most_bytes_in_a_file) break;
    size += newest_first.emplace_back(encode(tensor, statistics)).size();
  }
  std::string file(magic);
  for (const std::string& entry : newest_first | std::views::reverse) file += entry;
  put(file, Hasher().add(file).digest());
  write_file(path_, file);
  remove_oldest_files(path_.parent_path());
}

}  // namespace planish
