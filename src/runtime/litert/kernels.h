#pragma once

#include "runtime/engines.h"
#include "runtime/litert/file.h"

namespace planish::litert {

/// One line of LiteRT's profile.
struct KernelRun {
  /// "CONV_2D", XNNPACK's "Convolution (NHWC, QC8) IGEMM", or the name of another delegate.
  std::string type;
  /// The operator's position in the file. It lies past their end for a delegate's whole partition, and is
  /// empty for a kernel of XNNPACK's.
  std::optional<size_t> node;
  double ms = 0;
  /// What the profile calls it, for where there is no file to tell.
  std::string name;
};

/// The kernels of one run, under the names of the file's layers. XNNPACK tells only their kinds, and merges
/// some operators, so they are matched with the file's by kind and order.
std::vector<Layer> attribute(const File& file, const std::vector<KernelRun>& kernels);

/// As far as the kernels show it.
Delegation delegation_of(const std::vector<KernelRun>& kernels);

}  // namespace planish::litert
