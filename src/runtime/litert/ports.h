#pragma once

#include "runtime/litert/file.h"

// A file that Planish wrote stands for its source, whatever types and layout its own ports have. Another
// tool's takes its inputs as they are stored. Quantized outputs of both come back as floats.

namespace planish::litert {

Signature signature_of(const File& file);

/// For each input, the shape that is given for it, or else the file's own. Throws if one does not fit.
InputShapes shapes_to_time(const File& file, const InputShapes& given);

/// For benchmark_model, where the inputs that it would make up do not serve. `shapes` is from shapes_to_time.
std::vector<std::string> input_flags(const File& file, const InputShapes& shapes);

/// From the signature's form to the file's, and back.
Tensor to_stored(const File& file, const FilePort& input, const Tensor& given);
Tensor from_stored(const File& file, const FilePort& output, const Tensor& found);

}  // namespace planish::litert
