#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/files.h"
#include "base/progress.h"
#include "runtime/engines.h"

namespace planish {

/// An ONNX model in memory. Large weights stand beside the protobuf, so it may be of any size.
struct ModelImage {
  std::string proto;
  /// The main graph's initializers that `proto` marks as external data, by name. Each must have a use.
  std::vector<std::pair<std::string, Tensor>> weights;
  /// What messages call the model: usually the file that it came from.
  std::string label;
};

/// A file that a runtime loads.
struct ModelFile {
  Path path;
  /// The files in or below its folder that it refers to, which a runtime on another machine needs too.
  std::vector<Path> weight_files;
  /// What messages call the model, if not by its path.
  std::string label;
};

using Artifact = std::variant<ModelFile, ModelImage>;

/// A file of another format than ONNX that is held in memory.
inline ModelImage image_of_file(Tensor bytes, std::string label) {
  return {.weights = {{"file", std::move(bytes)}}, .label = std::move(label)};
}

/// A model may hold nodes `planish.runtime.Observe<slot = N>(float tensor) => (float scalar)`. Each hands
/// its input to the session's observer while that is still in the processor's cache, provided that they stand
/// in the reverse order of their inputs: ONNX Runtime works towards the last node without consumers first.
inline constexpr std::string_view observer_domain = "planish.runtime";
inline constexpr std::string_view observer_op = "Observe";
using Observer = std::function<void(int64_t slot, const Shape& shape, std::span<const float> values)>;

struct SessionOptions {
  /// Threads within one run; 0 is worker_count(). With 1, run() works on the caller's thread alone.
  int threads = 0;
  /// False runs the graph as written: quicker to load, and free of the runtime's own rewrites.
  bool optimize = true;
  /// Records each kernel's time, for layer_times().
  bool profile = false;
  /// What it throws comes out of run() unchanged.
  Observer observer;
  /// False gives memory back as soon as it is free, which is slower.
  bool pool_memory = true;
};

struct Loading {
  double ms = 0;
  /// The runtime was to use an accelerator, and gave nodes to the CPU.
  bool falls_back = false;
};

/// A loaded artifact. Several threads may call run() at once.
class Session {
 public:
  virtual ~Session() = default;

  virtual const Signature& signature() const = 0;

  /// One tensor for each output. A feed that does not fit the signature is an Error that names the input.
  /// Sequences, maps and optionals come back as `Tensor{}`, which also stands for an absent optional input.
  virtual std::vector<Tensor> run(const Feed& feed) = 0;

  /// Kernels in the order they ran, each averaged over the middle half of its times after `warmup_runs`.
  /// Needs SessionOptions::profile, and ends the recording.
  virtual std::vector<Layer> layer_times(size_t warmup_runs) = 0;

  /// Of a session for which each call is slow, whatever its size: it wants to be told of many feeds before
  /// they are run.
  virtual bool wants_bulk() const { return false; }
  virtual void expect(std::span<const Feed> /*feeds*/) {}

  Loading loading;
};

/// A vendor's inference library.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual std::string_view name() const = 0;
  virtual std::string version() const = 0;
  /// What it runs models on; empty for the CPU.
  virtual std::string provider() const = 0;
  /// For the keys of caches: all that may set its results apart from those of this process's CPU.
  virtual std::string peculiarities() const { return provider(); }
  virtual std::unique_ptr<Session> load(const Artifact& artifact,
                                        const SessionOptions& options = {}) const = 0;

  // Of a runtime that loads files of its own format. The others throw.
  virtual Compiled compile(const ModelFile& model, const CompileOptions& options, Progress& progress) const;
  virtual Measurement measure(const ModelFile& engine, const MeasureOptions& options,
                              Progress& progress) const;
  /// Where it computes results, if it only times models on its device.
  virtual std::string results_from() const { return ""; }
  /// Of an NVIDIA GPU, as 8.7; otherwise 0.
  virtual double compute_capability() const { return 0; }
};

using KeyValues = std::map<std::string, std::string>;

struct RuntimeSettings {
  /// The shared library, or the folder of its Python package. A process loads just one.
  std::string library;
  /// ONNX Runtime's execution provider, and the library of one that is a plugin.
  std::string provider;
  std::string provider_library;
  KeyValues provider_options;
  KeyValues session_options;
  TrtexecSettings trtexec;
  /// As `library`, for LiteRT.
  std::string litert_library;
};

/// On this machine. If it is not installed, the Error names the package to install.
std::unique_ptr<Runtime> open_runtime(std::string_view name, const RuntimeSettings& settings);

/// On the CPU, with default settings.
const Runtime& onnxruntime();

/// The same, but its integer kernels are exact even on processors where the quick ones saturate.
const Runtime& exact_onnxruntime();

/// The same, but it computes every Q and DQ as written, which 8-bit floats need.
const Runtime& literal_onnxruntime();

/// The library that a process loads by default: $PLANISH_ONNXRUNTIME, or else a Python package's, or else
/// the system's.
std::string onnxruntime_library();

}  // namespace planish
