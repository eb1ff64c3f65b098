#pragma once

#include "runtime/runtime.h"

// The files that trtexec exports. Each reader throws if the text is not such a file.

namespace planish::tensorrt {

/// The milliseconds of each run after the warm-up.
std::vector<double> read_times(std::string_view text, Clock clock);

struct Profile {
  size_t runs = 0;
  /// Only with names and times.
  std::vector<Layer> layers;
};
Profile read_profile(std::string_view text);

struct LayerInfo {
  struct Entry {
    /// Without a time. Only an engine that was built with detailed verbosity has more than names.
    Layer layer;
    bool writes_integers = false;
  };
  std::vector<Entry> entries;
  std::vector<std::string> bindings;
};
LayerInfo read_layer_info(std::string_view text);

/// The profile's layers, with all that the layer info says of them.
std::vector<Layer> join(const Profile& profile, const LayerInfo& info);

}  // namespace planish::tensorrt
