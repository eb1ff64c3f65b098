#include "hub/execution.h"

#include <fmt/ranges.h>

#include "base/parallel.h"
#include "deploy/commands.h"
#include "deploy/recording.h"
#include "device/protocol/wire.h"
#include "graph/io.h"
#include "graph/normalize.h"
#include "http/crypto.h"
#include "hub/blank_weights.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

class Execution {
 public:
  Execution(const JobRequest& request, const Workplace& place, Progress& progress)
      : request_(request),
        place_(place),
        runtime_(place.device.runtime(request.runtime)),
        progress_(progress) {}

  JobOutcome run() {
    if (request_.is_benchmark) return benchmark();
    if (request_.kind == "compile") return compile();
    return request_.kind == "profile" ? profile() : evaluate();
  }

 private:
  bool loads_engines() const { return request_.runtime == "tensorrt"; }

  Model read_model(const SentModel& sent, const Path& folder) const {
    if (!sent.proto.empty()) {
      ModelImage image{.proto = read_file(place_.fetch(sent.proto)), .label = sent.label};
      for (const SentWeight& weight : sent.weights) {
        const auto file = std::make_shared<MappedFile>(place_.fetch(weight.digest));
        image.weights.emplace_back(
            weight.name, Tensor::view(dtype_from_onnx(static_cast<int64_t>(weight.dtype)), weight.shape,
                                      file->bytes(), file));
      }
      return from_image(image);
    }
    for (const auto& [name, digest] : sent.files) {
      fs::create_directories((folder / name).parent_path());
      fs::copy_file(place_.fetch(digest), folder / name);
    }
    for (const auto& [name, size] : sent.withheld) {
      write_file(folder / name, "");
      fs::resize_file(folder / name, size);
    }
    Model model = load_model(folder / sent.main);
    if (!sent.withheld.empty()) replace_weights(model);
    return model;
  }

  // Planish's own reader sees to it that a model refers to no file but those that came with it.
  ModelFile onnx_file(size_t index) const {
    const SentModel& sent = request_.models[index];
    const Path folder = place_.folder / std::to_string(index);
    Model model = read_model(sent, folder / "sent");
    if (loads_engines()) model = normalize(std::move(model), 0).model;
    const std::vector<Path> files = save_model(model, folder / "model.onnx");
    return {files[0], {files.begin() + 1, files.end()}, sent.label};
  }

  ModelFile runnable(size_t index) const {
    if (!loads_engines()) return onnx_file(index);
    const SentModel& sent = request_.models[index];
    const std::string digest = sent.proto.empty() ? sent.files.at(sent.main) : "";
    if (!is_hex(digest, 64) || !fs::exists(place_.built_engines / digest))
      fail("a worker loads only engines that it built, and '{}' is none; compile its ONNX file on this board",
           sent.label);
    return {.path = place_.fetch(digest), .label = sent.label};
  }

  JobOutcome compile() const {
    const Compiled compiled = runtime_.compile(onnx_file(0), request_.compile, progress_);
    const auto bytes = compiled.bytes.bytes();
    const std::string_view engine(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    write_file(place_.folder / "model.engine", engine);
    write_file(place_.built_engines / sha256(engine), "");
    return {{{"command", compiled.command}, {"seconds", compiled.seconds}}, {"model.engine"}};
  }

  JobOutcome profile() const {
    if (loads_engines())
      return {{{"measurement", runtime_.measure(runnable(0), request_.measure, progress_)}}};
    std::vector<std::unique_ptr<Session>> owners;
    std::vector<Session*> sessions;
    for (size_t index = 0; index < request_.models.size(); ++index) {
      owners.push_back(
          runtime_.load(runnable(index), {.threads = request_.threads, .profile = request_.measure.layers}));
      sessions.push_back(owners.back().get());
    }
    const auto latencies =
        place_.device.time(sessions, load_tensors(place_.fetch(request_.feeds)).at(0), request_.timing);
    return {{{"latencies", latencies},
             {"layers", request_.measure.layers ? sessions[0]->layer_times(request_.timing.warmup_runs)
                                                : std::vector<Layer>{}}}};
  }

  JobOutcome evaluate() const {
    const auto session = runtime_.load(runnable(0), {.threads = request_.threads});
    JobOutcome outcome{{{"signature", session->signature()}, {"loading", session->loading}}};
    if (request_.feeds.empty()) return outcome;
    std::vector<Feed> tensors = load_tensors(place_.fetch(request_.feeds));
    parallel_for(tensors.size(),
                 [&](size_t index, size_t /*worker*/) { tensors[index] = session->run(tensors[index]); });
    save_tensors(place_.folder / "outputs", tensors);
    return {Json::object(), {"outputs"}};
  }

  JobOutcome benchmark() const {
    const bool has_real_weights = request_.models[0].withheld.empty();
    std::vector<std::string> shapes;
    for (const auto& [name, shape] : request_.measure.shapes)
      shapes.push_back(fmt::format("{}={}", name, fmt::join(shape, "x")));
    if (loads_engines()) progress_.note("building the engine");
    JobOutcome outcome = loads_engines() ? compile() : JobOutcome{};
    // Nobody should take it for the model.
    if (!has_real_weights) outcome.outputs.clear();
    const Path file = loads_engines() ? place_.folder / "model.engine" : onnx_file(0).path;
    const ProfileOptions options{.run = {.artifact = file, .threads = request_.threads},
                                 .shape = fmt::format("{}", fmt::join(shapes, ";")),
                                 .seconds = request_.measure.seconds};
    Json profile = profile_on([&]() -> Device& { return place_.device; }, options, progress_);
    profile.update({{"artifact", request_.models[0].label}, {"random_weights", !has_real_weights}});
    write_file(place_.folder / "profile.json", to_text(profile));
    outcome.outputs.emplace_back("profile.json");

    Json& result = outcome.result = {{"device", profile["device"]},
                                     {"latency_ms", profile["latency_ms"]},
                                     {"random_weights", !has_real_weights},
                                     {"warnings", profile["warnings"]}};
    const auto add = [&](const char* list, const std::string& key, const Json& value) {
      result[list].push_back({{"key", key}, {"value", value}});
    };
    add("metrics", "latency_ms", profile["latency_ms"]["median"]);
    add("metrics", "latency_p99_ms", profile["latency_ms"]["p99"]);
    add("metrics", "size_bytes", fs::file_size(file));
    for (const char* key : {"throughput_qps", "peak_memory_bytes", "gpu_memory_bytes"}) {
      if (profile.contains(key)) add("metrics", key, profile[key]);
    }
    for (const auto& [key, value] : device_tags(profile["device"])) add("tags", key, value);
    add("tags", "weights", has_real_weights ? "real" : "random");
    add("tags", "shapes", profile["shapes"].dump());
    return outcome;
  }

  const JobRequest& request_;
  const Workplace& place_;
  const Runtime& runtime_;
  Progress& progress_;
};

}  // namespace

JobOutcome execute(const JobRequest& request, const Workplace& place, Progress& progress) {
  return Execution(request, place, progress).run();
}

Json describe_board(Device& device) {
  Json description{{"machine", device.machine()}};
  for (const char* name : {"onnxruntime", "tensorrt"}) {
    Json& facts = description["runtimes"][name];
    try {
      const Runtime& runtime = device.runtime(name);
      // The settings in there are the worker's own business.
      facts = {{"version", runtime.version()},
               {"provider", runtime.provider()},
               {"compute_capability", runtime.compute_capability()},
               {"peculiarities", sha256(runtime.peculiarities())}};
    } catch (const Error& error) {
      facts = {{"error", error.what()}};
    }
  }
  return description;
}

}  // namespace planish
