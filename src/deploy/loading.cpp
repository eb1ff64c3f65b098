#include "deploy/loading.h"

#include "deploy/build_record.h"
#include "deploy/engine_file.h"
#include "graph/io.h"
#include "runtime/litert/ports.h"

namespace planish {

ModelFile file_of(const Model& model) {
  return {model.files.at(0), {model.files.begin() + 1, model.files.end()}};
}

std::optional<Model> corrected_for_onnxruntime(const Model& model) {
  const auto has = [](const Node* node, size_t operand, DType dtype) {
    return (node->is("QuantizeLinear") || node->is("DequantizeLinear")) && node->constant_input(operand) &&
           node->constant_input(operand)->dtype() == dtype;
  };
  const auto truncates = [&](const Node* node) {
    return node->is("QuantizeLinear") && has(node, 1, DType::float16);
  };
  const auto is_fp8 = [&](const Node* node) { return has(node, 2, DType::float8e4m3fn); };
  if (std::ranges::none_of(all_nodes(model.graph()),
                           [&](const Node* node) { return truncates(node) || is_fp8(node); }))
    return std::nullopt;
  Model corrected = model;
  const auto pass_through = [&](const Node& reader, size_t operand, const std::string& op,
                                const Attributes& attributes = {}) {
    const Operation operation{.op = op, .attributes = attributes, .name = reader.name + "/" + op};
    corrected.set_input(reader, operand,
                        corrected.emit(*reader.graph, &reader, operation, {reader.inputs[operand]}).output());
  };
  for (const Node* node : all_nodes(corrected.graph())) {
    for (const size_t operand : truncates(node) ? std::vector<size_t>{0, 1} : std::vector<size_t>{})
      pass_through(*node, operand, "Cast", {{"to", static_cast<int64_t>(DType::float32)}});
    // A Sum of one input is a copy that no optimizer removes.
    if (is_fp8(node) && node->is("QuantizeLinear")) pass_through(*node, 0, "Sum");
    if (!is_fp8(node) || node->is("QuantizeLinear")) continue;
    for (const Use& use : std::vector(node->output()->uses)) pass_through(*use.node, use.operand, "Sum");
  }
  return corrected;
}

bool is_tflite(const Path& file) { return file.extension() == ".tflite"; }
bool is_native(const Path& file) { return is_engine(file) || is_tflite(file); }

Signature tflite_signature(const Path& file) {
  return litert::signature_of(litert::decode(MappedFile(file).bytes(), file.string()));
}

Runnable find_artifact(const Path& path) {
  if (is_native(path)) return {{InputFile(path).path()}};
  const Model model = load_model(path);
  const auto corrected = corrected_for_onnxruntime(model);
  return {file_of(model), corrected ? std::optional(to_image(*corrected)) : std::nullopt};
}

std::string runtime_for(const Path& artifact) {
  return is_engine(artifact) ? "tensorrt" : is_tflite(artifact) ? "litert" : "onnxruntime";
}

std::unique_ptr<Device> open_device_for(const Path& artifact, const std::string& device, Progress& progress) {
  return open_device(device.empty() && is_native(artifact) ? "local" : device, progress);
}

std::unique_ptr<Session> load_for_results(Device& device, const Runnable& artifact,
                                          const SessionOptions& options) {
  const auto& [file, corrected] = artifact;
  auto session =
      device.runtime(runtime_for(file.path)).load(corrected ? Artifact(*corrected) : file, options);
  if (is_engine(file.path)) {
    const auto record = load_record(file.path);
    return record ? standing_for(std::move(session), record->signature) : std::move(session);
  }
  if (is_tflite(file.path)) return session;
  require_right_results(device.machine(), recorded_processor(session->signature().metadata),
                        "'" + file.path.string() + "'");
  return session;
}

std::vector<std::string> warn_of_fallback(const Runtime& runtime, const Session& session,
                                          Progress& progress) {
  if (!session.loading.falls_back && runtime.results_from().empty()) return {};
  const std::string warning =
      session.loading.falls_back
          ? runtime.provider() + " left some or all nodes to the CPU; `planish profile` lists them"
          : "the results come from " + runtime.results_from();
  progress.note(warning);
  return {warning};
}

}  // namespace planish
