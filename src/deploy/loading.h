#pragma once

#include "device/device.h"
#include "graph/model.h"

namespace planish {

/// The file of `model`, with its weight files.
ModelFile file_of(const Model& model);

/// ONNX Runtime 1.26 truncates where it quantizes FP16, and fuses Q/DQ of FP8 as if it were uint8. Returns
/// the model in a form that escapes both, or nothing if it needs none.
std::optional<Model> corrected_for_onnxruntime(const Model& model);

/// Both go by the extension. A native file is one of a runtime's own format: an engine, or a .tflite file.
bool is_tflite(const Path& file);
bool is_native(const Path& file);

/// Throws if the file is none.
Signature tflite_signature(const Path& file);

/// An ONNX file or a native one, as it is to be run for its results.
struct Runnable {
  ModelFile file;
  /// Runs in the place of the file.
  std::optional<ModelImage> corrected;
};
Runnable find_artifact(const Path& path);

/// Its name for open_runtime.
std::string runtime_for(const Path& artifact);

/// As open_device, but a native file always gets an agent, so that no process of the vendor's outlives the
/// job.
std::unique_ptr<Device> open_device_for(const Path& artifact, const std::string& device, Progress& progress);

/// Loads a file that is to give results on the device.
std::unique_ptr<Session> load_for_results(Device& device, const Runnable& artifact,
                                          const SessionOptions& options);

/// Tells `progress` too. Empty unless the runtime gave nodes to the CPU that were meant for an accelerator,
/// or computes its results elsewhere.
std::vector<std::string> warn_of_fallback(const Runtime& runtime, const Session& session, Progress& progress);

}  // namespace planish
