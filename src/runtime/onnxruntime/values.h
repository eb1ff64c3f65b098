#pragma once

#include "base/signature.h"
#include "runtime/onnxruntime/library.h"

namespace planish::ort {

Signature read_signature(const OrtSession* session);

Shape shape_of(const OrtValue* value);

/// Uses the tensor's elements in place, so they must outlive the result. Strings are copied.
Owned<OrtValue> to_value(const Tensor& tensor);

/// Takes over an output of the run that was given `feed`.
Tensor to_tensor(Owned<OrtValue> value, DType dtype, const Feed& feed);

}  // namespace planish::ort
