#include "recovery/fit_cache.h"

namespace planish {

FitCache::FitCache(const std::optional<Path>& folder, const Digest& key,
                   const std::vector<const Kernel*>& layers) {
  if (!folder) return;
  contents_ = file_.emplace(*folder, "fits", 2, key).read();
  for (std::string_view bytes = contents_; !bytes.empty();) {
    FittedLayer layer{take<Encoding>(bytes)};
    layer.fit.snr_db = take<double>(bytes);
    layer.fit.weights = {
        {take<std::vector<float>>(bytes), take<bool>(bytes), take<int>(bytes), take<int>(bytes)},
        Tensor::from(layers.at(known_.size())->weights().shape(), take<std::vector<int8_t>>(bytes)),
        take<std::vector<float>>(bytes)};
    known_.push_back(std::move(layer));
  }
}

FitCache::~FitCache() {
  try {
    if (grown_) file_->write(contents_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it only costs the time of fitting again
  }
}

void FitCache::add(const FittedLayer& layer) {
  if (!file_) return;
  grown_ = true;
  const auto& [grid, codes, bias] = layer.fit.weights;
  put(contents_, layer.input);
  put(contents_, layer.fit.snr_db);
  put(contents_, grid.scales);
  put(contents_, grid.per_channel);
  put(contents_, grid.zero_point);
  put(contents_, grid.limit);
  put(contents_, std::vector(codes.values<int8_t>().begin(), codes.values<int8_t>().end()));
  put(contents_, bias);
}

}  // namespace planish
