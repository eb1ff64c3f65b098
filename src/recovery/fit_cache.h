#pragma once

#include "base/cache.h"
#include "recovery/layer_fit.h"

namespace planish {

/// A layer's part of the parameters, once it is fitted.
struct FittedLayer {
  Encoding input;
  LayerFit fit;
};

/// The layers that one pass has fitted so far, so that a job that was stopped can go on.
class FitCache {
 public:
  /// Keeps nothing without a folder. `key` covers all that the fits depend on.
  FitCache(const std::optional<Path>& folder, const Digest& key, const std::vector<const Kernel*>& layers);
  FitCache(const FitCache&) = delete;
  FitCache& operator=(const FitCache&) = delete;
  /// Saves what was added, if it can.
  ~FitCache();

  /// A prefix of the layers.
  const std::vector<FittedLayer>& known() const { return known_; }
  void add(const FittedLayer& layer);

 private:
  std::optional<CacheEntry> file_;
  std::string contents_;
  bool grown_ = false;
  std::vector<FittedLayer> known_;
};

}  // namespace planish
