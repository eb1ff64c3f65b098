#pragma once

#include "runtime/onnxruntime/library.h"
#include "runtime/runtime.h"

namespace planish::ort {

/// The Observe operator, bound to one observer. It must outlive the sessions that use it.
class ObserveOperator : private OrtCustomOp {
 public:
  explicit ObserveOperator(Observer observer);
  ObserveOperator(const ObserveOperator&) = delete;
  ObserveOperator& operator=(const ObserveOperator&) = delete;

  void add_to(OrtSessionOptions* options) const;

  /// Throws what an observer threw during the run that this thread has just finished, if anything.
  static void rethrow_failure();

 private:
  Observer observer_;
  Owned<OrtCustomOpDomain> domain_;
};

}  // namespace planish::ort
