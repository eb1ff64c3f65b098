#pragma once

#include "runtime/litert/file.h"
#include "runtime/litert/kernels.h"
#include "runtime/litert/library.h"
#include "runtime/runtime.h"

namespace planish::litert {

/// A file, compiled and with buffers for its ports. It serves one caller at a time.
class Instance {
 public:
  /// The file and its bytes outlive the instance.
  Instance(const Library& api, const File& file, std::span<const std::byte> bytes,
           const SessionOptions& options);

  /// As Session::run, on a feed that fits.
  std::vector<Tensor> run(const Feed& feed);

  /// Of each run so far, if the options asked for a profile.
  const std::vector<std::vector<KernelRun>>& profiles() const { return profiles_; }

 private:
  using Owned = std::unique_ptr<void, void (*)(Handle)>;
  struct Buffer {
    Owned handle;
    DType dtype;
    Shape shape;
    std::span<std::byte> bytes;
  };

  void check(Status status) const;
  Buffer make_buffer(const FilePort& port, const Shape& shape) const;
  void prepare(const Feed& stored);
  void fill(const Feed& feed);
  void record_profile();

  const Library& api_;
  const File& file_;
  Owned model_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
  Owned compiled_;
  Handle profiler_ = nullptr;
  /// What the input buffers were filled from.
  Feed filled_;
  std::vector<std::vector<KernelRun>> profiles_;
};

}  // namespace planish::litert
