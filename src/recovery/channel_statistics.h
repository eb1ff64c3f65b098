#pragma once

#include "quant/observe.h"

namespace planish {

/// One entry for each channel.
struct ChannelStatistics {
  std::vector<float> low;
  std::vector<float> high;
  std::vector<float> variance;
};

struct ChannelView {
  const Value* tensor;
  /// Otherwise the channels lie along axis 1.
  bool channels_last;
  size_t channels;
};

/// One pass over `data`. The result does not depend on which thread takes which sample.
std::vector<ChannelStatistics> measure_channels(const Runtime& runtime, const Model& model,
                                                const std::vector<ChannelView>& views, const Dataset& data,
                                                Progress& progress);

}  // namespace planish
