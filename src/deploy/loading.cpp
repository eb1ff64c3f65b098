#include "deploy/loading.h"

#include "deploy/build_record.h"

namespace planish {

ModelFile file_of(const Model& model) {
  return {model.files.at(0), {model.files.begin() + 1, model.files.end()}};
}

std::unique_ptr<Session> load_for_results(Device& device, const ModelFile& file,
                                          const SessionOptions& options) {
  auto session = device.runtime("onnxruntime").load(file, options);
  require_right_results(device.machine(), recorded_processor(session->signature().metadata),
                        "'" + file.path.string() + "'");
  return session;
}

std::vector<std::string> warn_of_fallback(const Runtime& runtime, const Session& session,
                                          Progress& progress) {
  if (!session.loading.falls_back) return {};
  const std::string warning =
      runtime.provider() + " left some or all nodes to the CPU; `planish profile` lists them";
  progress.note(warning);
  return {warning};
}

}  // namespace planish
