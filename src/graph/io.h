#pragma once

#include "graph/model.h"
#include "runtime/runtime.h"

namespace planish {

/// Reads an ONNX file. External data is mapped, not copied, and must lie in or below the model's folder.
Model load_model(const Path& path);

struct SaveOptions {
  /// Writes each group as a local function. Otherwise its nodes stand in the graph like any others.
  bool outline_groups = false;
  /// Weights beyond this many bytes in all go to a file beside the model; a protobuf holds under 2 GiB.
  size_t embedded_limit = size_t{1792} << 20;
};

/// Writes atomically, and returns the files written, the model first. A weights file is named after the model
/// and its own contents, so the model that is being replaced keeps its weights until the last moment.
std::vector<Path> save_model(const Model& model, const Path& path, const SaveOptions& options = {});

/// The model as a runtime loads it, without copying its weights.
ModelImage to_image(const Model& model, bool outlined = false);
Model from_image(const ModelImage& image);

/// From and to ONNX's text format.
Model parse_model(const std::string& text);
std::string to_text(const Model& model);

/// Runs ONNX's checker, and throws what it finds.
void check_model(const Model& model);

}  // namespace planish
