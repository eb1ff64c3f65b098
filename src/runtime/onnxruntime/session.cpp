#include "runtime/onnxruntime/session.h"

#include <fmt/ranges.h>

#include <chrono>
#include <optional>
#include <ranges>

#include "base/parallel.h"
#include "runtime/onnxruntime/library.h"
#include "runtime/onnxruntime/observe.h"
#include "runtime/onnxruntime/profile.h"
#include "runtime/onnxruntime/provider.h"
#include "runtime/onnxruntime/values.h"
#include "runtime/runtime.h"

namespace planish {
namespace ort {
namespace {

constexpr const char* no_fallback = "session.disable_cpu_ep_fallback";

/// Named values, as the parallel arrays that the API takes. The names and tensors must outlive it.
struct Bindings {
  std::vector<const char*> names;
  std::vector<const OrtValue*> values;
  std::vector<Owned<OrtValue>> owners;

  void add(const std::string& name, const Tensor& tensor) {
    names.push_back(name.c_str());
    values.push_back(owners.emplace_back(to_value(tensor)).get());
  }
};

Owned<OrtSession> open(const ModelFile& file, OrtSessionOptions* options) {
  const InputFile readable(file.path);
  return create(api().ReleaseSession, api().CreateSession, library().environment, file.path.c_str(), options);
}

Owned<OrtSession> open(const ModelImage& image, OrtSessionOptions* options) {
  Bindings weights;
  for (const auto& [name, tensor] : image.weights) weights.add(name, tensor);
  if (!image.weights.empty()) {
    check(api().AddExternalInitializers(options, weights.names.data(), weights.values.data(),
                                        weights.names.size()));
  }
  return create(api().ReleaseSession, api().CreateSessionFromArray, library().environment, image.proto.data(),
                image.proto.size(), options);
}

std::string label_of(const Artifact& artifact) {
  std::string label = std::visit([](const auto& model) { return model.label; }, artifact);
  if (const auto* file = std::get_if<ModelFile>(&artifact); file && label.empty()) label = file->path;
  return label.empty() ? "the model" : fmt::format("'{}'", label);
}

class OnnxSession final : public Session {
 public:
  OnnxSession(const Artifact& artifact, const SessionOptions& options, const Provider& provider,
              KeyValues entries)
      : label_(label_of(artifact)) {
    const auto load = [&] {
      const auto start = std::chrono::steady_clock::now();
      const auto settings = configure(options, entries);
      provider.add_to(settings.get());
      session_ = std::visit([&](const auto& model) { return open(model, settings.get()); }, artifact);
      loading.ms =
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    };
    // Only a refusal to load shows, in every release, that nodes would go to the CPU. An observer always
    // does.
    const bool asks =
        !provider.name().empty() && !options.observer && entries.try_emplace(no_fallback, "1").second;
    try {
      try {
        load();
      } catch (const Failure& failure) {
        if (!asks || std::string_view(failure.what()).find("fallback to CPU EP") == std::string_view::npos)
          throw;
        entries.erase(no_fallback);
        loading.falls_back = true;
        load();
      }
      signature_ = read_signature(session_.get());
    } catch (const Failure& failure) {
      fail("ONNX Runtime cannot load {}: {}", label_, failure.what());
    }
    for (const Port& output : signature_.outputs) output_names_.push_back(output.name.c_str());
  }

  const Signature& signature() const override { return signature_; }

  std::vector<Tensor> run(const Feed& feed) override {
    require_fitting(signature_.inputs, feed, label_);
    try {
      return execute(feed);
    } catch (const Failure& failure) {
      ObserveOperator::rethrow_failure();
      fail("ONNX Runtime cannot run {}: {}", label_, failure.what());
    }
  }

  std::vector<Layer> layer_times(size_t warmup_runs) override {
    try {
      const Path trace = take_text(get<char*>(api().SessionEndProfiling, session_.get(), allocator()));
      if (trace.empty()) fail<Failure>("it is not recording");
      const MappedFile file(trace);
      return read_profile({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()},
                          warmup_runs);
    } catch (const Failure& failure) {
      fail("ONNX Runtime cannot profile {}: {}", label_, failure.what());
    }
  }

 private:
  Owned<OrtSessionOptions> configure(const SessionOptions& options, const KeyValues& entries) {
    if (options.threads < 0) fail<UsageError>("threads is {}, and cannot be negative", options.threads);
    auto owner = create(api().ReleaseSessionOptions, api().CreateSessionOptions);
    OrtSessionOptions* settings = owner.get();
    // Left to itself, the runtime starts a thread on every core, whatever the affinity mask allows.
    check(api().SetIntraOpNumThreads(
        settings, options.threads > 0 ? options.threads : static_cast<int>(worker_count())));
    // Packed weights are a second copy, which pays off only over many runs.
    if (!options.optimize) check(api().AddSessionConfigEntry(settings, "session.disable_prepacking", "1"));
    // Threads that went on spinning after a run would slow whatever comes next.
    check(api().AddSessionConfigEntry(settings, "session.force_spinning_stop", "1"));
    check(api().SetSessionLogSeverityLevel(settings, ORT_LOGGING_LEVEL_FATAL));
    if (!options.optimize) check(api().SetSessionGraphOptimizationLevel(settings, ORT_DISABLE_ALL));
    if (!options.pool_memory) check(api().DisableCpuMemArena(settings));
    if (options.profile) check(api().EnableProfiling(settings, (traces_.emplace().path() / "trace").c_str()));
    if (options.observer) observe_.emplace(options.observer).add_to(settings);
    for (const auto& [key, value] : entries)
      check(api().AddSessionConfigEntry(settings, key.c_str(), value.c_str()));
    return owner;
  }

  std::vector<Tensor> execute(const Feed& feed) {
    Bindings inputs;
    for (size_t index = 0; index < feed.size(); ++index) {
      if (feed[index].dtype() != DType::undefined) inputs.add(signature_.inputs[index].name, feed[index]);
    }
    std::vector<OrtValue*> values(output_names_.size());
    check(api().Run(session_.get(), nullptr, inputs.names.data(), inputs.values.data(), inputs.names.size(),
                    output_names_.data(), output_names_.size(), values.data()));
    std::vector<Owned<OrtValue>> owners;
    owners.reserve(values.size());
    for (OrtValue* value : values) owners.emplace_back(value, api().ReleaseValue);
    std::vector<Tensor> outputs(values.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      outputs[index] = to_tensor(std::move(owners[index]), signature_.outputs[index].type.dtype, feed);
    }
    return outputs;
  }

  std::string label_;
  // The session uses these two until it is released, so they stand before it.
  std::optional<TemporaryFolder> traces_;
  std::optional<ObserveOperator> observe_;
  Owned<OrtSession> session_{nullptr, nullptr};
  Signature signature_;
  std::vector<const char*> output_names_;
};

class OnnxRuntime final : public Runtime {
 public:
  explicit OnnxRuntime(const RuntimeSettings& settings)
      : version_(library(settings.library).version),
        provider_(settings),
        entries_(settings.session_options) {}

  std::string_view name() const override { return "onnxruntime"; }
  std::string version() const override { return version_; }
  std::string provider() const override { return provider_.name(); }
  std::unique_ptr<Session> load(const Artifact& artifact, const SessionOptions& options) const override {
    return std::make_unique<OnnxSession>(artifact, options, provider_, entries_);
  }

 private:
  std::string version_;
  Provider provider_;
  KeyValues entries_;
};

}  // namespace

std::unique_ptr<Runtime> open_onnxruntime(const RuntimeSettings& settings) {
  return std::make_unique<OnnxRuntime>(settings);
}

}  // namespace ort

const Runtime& onnxruntime() {
  static const ort::OnnxRuntime runtime({});
  return runtime;
}

const Runtime& literal_onnxruntime() {
  // These two rules drop a clamp before a Q, as if FP8's codes had no sign.
  static const ort::OnnxRuntime runtime({.session_options = {{"session.disable_quant_qdq", "1"},
                                                             {"optimization.disable_specified_optimizers",
                                                              "ReluQuantRewrite;ClipQuantRewrite"}}});
  return runtime;
}

const Runtime& exact_onnxruntime() {
  static const ort::OnnxRuntime runtime({.session_options = {{"session.x64quantprecision", "1"}}});
  return runtime;
}

}  // namespace planish
