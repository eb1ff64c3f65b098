#include "device/queue/request.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/on_exit.h"
#include "device/protocol/wire.h"
#include "http/crypto.h"
#include "tracking/fields.h"

namespace planish {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SentWeight, name, digest, dtype, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SentModel, label, main, files, withheld, proto, weights)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobRequest, version, kind, runtime, models, feeds, threads, compile,
                                   measure, timing, is_benchmark)

namespace {

void require(bool condition, std::string_view what) {
  if (!condition) fail<UsageError>("a job needs {}", what);
}

void require_sensible(const JobRequest& request) {
  constexpr double most_seconds = 3600;
  constexpr size_t most_runs = 10'000'000;
  constexpr size_t most_withheld_bytes = size_t{16} << 30;
  require(request.kind == "compile" || request.kind == "profile" || request.kind == "evaluate",
          "the kind compile, profile or evaluate");
  require(request.runtime == "onnxruntime" || request.runtime == "tensorrt",
          "the runtime onnxruntime or tensorrt");
  require(!request.models.empty() && request.models.size() <= 16, "1 to 16 models");
  require(request.threads >= 0 && request.threads <= 4096, "0 to 4096 threads");
  for (const double seconds : {request.measure.seconds, request.timing.seconds})
    require(seconds >= 0 && seconds <= most_seconds, "a duration of 0 to 3600 seconds");
  for (const size_t runs : {request.measure.runs, request.timing.min_runs, request.timing.warmup_runs})
    require(runs <= most_runs, "at most 10000000 runs");
  for (const SentModel& model : request.models) {
    require(model.proto.empty() ? model.files.contains(model.main) : model.files.empty(),
            "a model's own file");
    for (const auto& [name, digest] : model.files) require_artifact_path(name);
    require(model.withheld.size() <= 1, "its weights in one file");
    for (const auto& [name, size] : model.withheld) {
      require_artifact_path(name);
      require(size <= most_withheld_bytes && !model.files.contains(name),
              "at most 16 GiB of weights, in a file of their own");
    }
  }
}

int open_file(const Path& path, int flags) {
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC, 0600);
  if (descriptor < 0) fail_with_errno("open", path);
  return descriptor;
}

}  // namespace

Json to_json(const JobRequest& request) {
  Json json;
  to_json(json, request);
  return json;
}

JobRequest parse_request(const Json& json) {
  require(json.is_object() && json.contains("version") && json["version"] == JobRequest().version,
          "the same version of Planish on all sides");
  try {
    const auto request = json.get<JobRequest>();
    require(nlohmann::json(to_json(request)) == nlohmann::json(json),
            "just the options that Planish defines");
    require_sensible(request);
    return request;
  } catch (const Json::exception& error) {
    fail<UsageError>("a job needs other options: {}", error.what());
  }
}

std::string JobFiles::add(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return contents_.emplace(sha256(text), text).first->first;
}

std::string JobFiles::add(const Path& file) { return add(files_.emplace_back(file).bytes()); }

SentModel JobFiles::add(const Artifact& model) {
  if (const auto* image = std::get_if<ModelImage>(&model)) {
    SentModel sent{.label = Path(image->label).filename(),
                   .proto = add(std::as_bytes(std::span(image->proto)))};
    for (const auto& [name, tensor] : image->weights)
      sent.weights.push_back({name, add(tensor.bytes()), tensor.dtype(), tensor.shape()});
    return sent;
  }
  const auto& file = std::get<ModelFile>(model);
  const Path path = std::filesystem::absolute(file.path);
  SentModel sent{.label = (file.label.empty() ? path : Path(file.label)).filename(), .main = path.filename()};
  sent.files[sent.main] = add(path);
  for (const Path& weights : file.weight_files)
    sent.files[std::filesystem::absolute(weights).lexically_relative(path.parent_path())] = add(weights);
  return sent;
}

void save_tensors(const Path& path, std::span<const Feed> lists) {
  const int descriptor = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  const OnExit close([&] { ::close(descriptor); });
  Channel channel(-1, descriptor);
  channel.send({{{"count", lists.size()}}});
  for (const Feed& tensors : lists) channel.send({.tensors = tensors});
}

std::vector<Feed> load_tensors(const Path& path) {
  const int descriptor = open_file(path, O_RDONLY);
  const OnExit close([&] { ::close(descriptor); });
  const Channel channel(descriptor, -1);
  std::vector<Feed> lists;
  for (size_t count = channel.receive({}).head.at("count"); count > 0; --count)
    lists.push_back(channel.receive({}).tensors);
  return lists;
}

}  // namespace planish
