#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/tensor.h"

namespace planish {

/// Stacks the outputs of many feeds along their first axis, in bounded memory. The file appears, whole, on
/// commit(). It is a .npy file if its name says so, and otherwise a .npz file keyed by `names`.
/// bfloat16, which NumPy lacks, is written as float32.
class ArrayWriter {
 public:
  /// Throws if a .npy file is to hold more than one array.
  ArrayWriter(const Path& path, std::vector<std::string> names);
  ~ArrayWriter();

  /// One tensor for each name; one without axes counts as one row. Throws, and adds nothing, if a tensor
  /// differs from the earlier ones in its type or beyond its first axis.
  void append(std::span<const Tensor> tensors);
  void commit();

 private:
  struct Stack;

  Path path_;
  std::vector<std::string> names_;
  OutputFile file_;
  std::vector<Stack> stacks_;
};

/// The bytes of a .npz file with one array for each name.
std::string encode_npz(const std::vector<std::string>& names, std::span<const Tensor> tensors);

}  // namespace planish
