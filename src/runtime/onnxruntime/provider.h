#pragma once

#include <vector>

#include "runtime/onnxruntime/library.h"
#include "runtime/runtime.h"

namespace planish::ort {

/// An execution provider, with its options.
class Provider {
 public:
  /// Throws if the library lacks it, and says how to get it.
  explicit Provider(const RuntimeSettings& settings);

  /// As in "CUDAExecutionProvider"; empty for the CPU.
  const std::string& name() const { return name_; }

  void add_to(OrtSessionOptions* session) const;

 private:
  std::string name_;
  KeyValues options_;
  /// Set for a plugin.
  const OrtEpDevice* device_ = nullptr;
};

}  // namespace planish::ort
