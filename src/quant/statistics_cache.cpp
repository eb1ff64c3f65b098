#include "quant/statistics_cache.h"

#include <algorithm>
#include <ranges>

namespace planish {
namespace {

constexpr size_t most_bytes = size_t{64} << 20;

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

}  // namespace

StatisticsCache::StatisticsCache(const Path& folder, const Digest& samples)
    : file_(folder, "statistics", 1, samples) {
  const std::string contents = file_.read();
  for (std::string_view bytes = contents; !bytes.empty();) {
    auto& [tensor, statistics] = entries_.emplace_back(take<Digest>(bytes), Statistics{});
    statistics = {take<Range>(bytes), take<uint64_t>(bytes)};
    for (auto bins = take<uint32_t>(bytes); bins > 0; --bins)
      statistics.bins.push_back({take<uint16_t>(bytes), take<uint64_t>(bytes)});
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
    if (size > most_bytes) break;
    size += newest_first.emplace_back(encode(tensor, statistics)).size();
  }
  std::string contents;
  for (const std::string& entry : newest_first | std::views::reverse) contents += entry;
  file_.write(contents);
}

}  // namespace planish
