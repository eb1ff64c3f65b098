#include "runtime/tensorrt/trtexec.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/process.h"
#include "runtime/tensorrt/console.h"
#include "runtime/tensorrt/exports.h"
#include "runtime/tensorrt/session.h"
#include "runtime/text.h"
#include "runtime/timing.h"

namespace planish::tensorrt {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// Packages before 10.15 do not put it on the PATH.
std::string find_trtexec(const std::string& given) {
  if (!given.empty()) return given;
  const char* path = std::getenv("PATH");
  const std::string folders = fmt::format("{}:/usr/src/tensorrt/bin", path ? path : "");
  for (const std::string_view folder : split(folders, ":")) {
    if (const Path file = Path(folder) / "trtexec"; !folder.empty() && ::access(file.c_str(), X_OK) == 0)
      return file;
  }
  fail(
      "trtexec is neither on the PATH nor in /usr/src/tensorrt/bin; install TensorRT, or give a device its "
      "path with `planish device add --trtexec`");
}

std::string spell(const InputShapes& shapes) {
  Words entries;
  for (const auto& [name, shape] : shapes) {
    if (name.find_first_of(",'") != std::string::npos)
      fail("trtexec cannot take a shape for input '{}': rename it without commas and quotes", name);
    entries.push_back(fmt::format("{}:{}", name, fmt::join(shape, "x")));
  }
  return fmt::format("{}", fmt::join(entries, ","));
}

std::string label_of(const ModelFile& file) { return file.label.empty() ? file.path.string() : file.label; }

std::string_view flag_name(std::string_view word) { return word.substr(0, word.find('=')); }

void append(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

class TensorRt final : public Runtime {
 public:
  explicit TensorRt(const TrtexecSettings& settings)
      : settings_(settings), program_(find_trtexec(settings.path)) {
    // They would give a float model made-up INT8 ranges, and 11 refuses them.
    std::erase_if(settings_.arguments, [](const std::string& word) {
      return std::ranges::count(std::array{"--best", "--fp16", "--int8", "--fp8"}, flag_name(word)) > 0;
    });
    // It describes the GPU before it finds that there is no engine.
    const TemporaryFolder empty;
    const Outcome probe = attempt(command({"--loadEngine=" + (empty.path() / "none").string()}), Progress());
    version_ = probe.console.version();
    if (version_.empty()) fail("'{}' does not answer as trtexec does: {}", program_, probe.cause());
    if (major() < 8 || (major() == 8 && !version_.starts_with("8.6.")))
      fail("'{}' is of TensorRT {}, and Planish needs 8.6 or later", program_, version_);
    gpu_ = probe.console.text("Selected Device: ").value_or("");
    if (gpu_.empty()) fail("trtexec {} does not get as far as a GPU: {}", version_, probe.cause());
    capability_ = probe.console.number("Compute Capability: ").value_or(0);
  }

  std::string_view name() const override { return "tensorrt"; }
  std::string version() const override { return version_; }
  std::string provider() const override { return gpu_; }
  double compute_capability() const override { return capability_; }

  std::unique_ptr<Session> load(const Artifact& artifact, const SessionOptions& /*options*/) const override {
    const auto& engine = std::get<ModelFile>(artifact);
    return load_engine(engine.path, label_of(engine), settings_);
  }

  Compiled compile(const ModelFile& model, const CompileOptions& options, Progress& progress) const override {
    const TemporaryFolder folder;
    const Path engine = folder.path() / "model.engine";
    const Path cache = folder.path() / "timing.cache";
    Words flags = build_flags(options);
    append(flags, {fmt::format("--builderOptimizationLevel={}", settings_.optimization_level),
                   "--profilingVerbosity=detailed", "--skipInference"});
    Words files{"--onnx=" + model.path.string(), "--saveEngine=" + engine.string(),
                "--timingCacheFile=" + cache.string()};
    append(files, flags);
    // trtexec writes its cache in place, so it gets a copy.
    std::error_code is_first;
    fs::copy_file(timing_cache(), cache, is_first);
    const auto start = std::chrono::steady_clock::now();
    run(command(files), fmt::format("build '{}'", label_of(model)), progress);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (!fs::exists(engine) || fs::is_empty(engine)) fail("trtexec passed, but wrote no engine");
    if (fs::exists(cache)) write_file(timing_cache(), read_file(cache));
    const auto file = std::make_shared<MappedFile>(engine);
    return {Tensor::view(DType::uint8, {std::ssize(file->bytes())}, file->bytes(), file), command(flags),
            took.count()};
  }

  Measurement measure(const ModelFile& engine, const MeasureOptions& options,
                      Progress& progress) const override {
    const TemporaryFolder folder;
    const auto file = [&](const char* name) { return (folder.path() / name).string(); };
    Words flags = timing_flags(major(), settings_.cuda_graph, options.clock != Clock::compute);
    append(flags,
           {fmt::format("--warmUp={}", options.warmup_runs > 0 ? 500 : 0),
            fmt::format("--duration={}", options.seconds), fmt::format("--iterations={}", options.runs)});
    // Otherwise the copies of one run overlap with the next.
    if (options.clock == Clock::wall) flags.emplace_back("--exposeDMA");
    if (!options.shapes.empty()) flags.push_back("--shapes=" + spell(options.shapes));
    Words words{"--loadEngine=" + engine.path.string(), "--exportTimes=" + file("times")};
    if (options.layers) {
      append(words, {"--exportProfile=" + file("profile"), "--exportLayerInfo=" + file("layers"),
                     "--profilingVerbosity=detailed"});
      if (major() < 11) words.emplace_back("--separateProfileRun");
    }
    append(words, flags);
    const ConditionWatch watch;
    const Console console =
        run(command(words), fmt::format("run '{}'", label_of(engine)), progress, options.seconds);

    Measurement result{
        .latency = latency_of(read_times(read_file(file("times")), options.clock), watch.conditions()),
        .shapes = console.input_shapes(),
        .load_ms = 1000 * console.number("Engine deserialized in ").value_or(0),
        .command = command(flags)};
    require_shapes(console, options.shapes, label_of(engine));
    if (options.layers)
      result.layers =
          join(read_profile(read_file(file("profile"))), read_layer_info(read_file(file("layers"))));
    if (const auto scratch_mib = console.number("Created execution context with device memory size: "))
      result.gpu_memory_bytes = fs::file_size(engine.path) + static_cast<size_t>(*scratch_mib * (1 << 20));
    if (const auto variation = console.instability())
      result.warnings.push_back(
          fmt::format("the GPU's time varies by {:.1f}%; locked clocks would steady it", *variation));
    if (console.statistic("Enqueue Time", "median") > console.statistic("GPU Compute Time", "median"))
      result.warnings.emplace_back("the CPU takes longer to start the kernels than the GPU to run them");
    return result;
  }

 private:
  struct Outcome {
    Console console;
    Process::Result process;

    std::string cause() const {
      if (std::string error = console.first_error(); !error.empty()) return error;
      const std::string_view text = process.errors.empty() ? process.output : process.errors;
      const std::string_view lines = text.substr(0, text.find_last_not_of(" \n") + 1);
      return fmt::format("it {}, and its last words were: {}", process.ending(),
                         lines.substr(lines.rfind('\n') + 1));
    }
  };

  int major() const { return std::stoi(version_); }

  // One of another version or GPU would be refused.
  Path timing_cache() const {
    return Path(settings_.timing_caches) /
           fmt::format("{}-{}.cache", version_, Hasher().add(gpu_).digest().hex());
  }

  // A flag that comes twice is an error, so the user's take the place of Planish's.
  Words command(Words words) const {
    std::erase_if(words, [&](const std::string& word) {
      return std::ranges::count(settings_.arguments, flag_name(word), flag_name) > 0;
    });
    words.insert(words.begin(), program_);
    for (const std::string& plugin : settings_.plugins) words.push_back("--staticPlugins=" + plugin);
    append(words, settings_.arguments);
    return words;
  }

  Outcome attempt(const Words& words, const Progress& progress, double further_seconds = 0) const {
    const std::chrono::duration<double> limit(settings_.timeout + 2 * further_seconds);
    const auto start = std::chrono::steady_clock::now();
    Process::Result result = Process(words, Process::Session::shared).finish([&] {
      progress.throw_if_cancelled();
      if (std::chrono::steady_clock::now() - start > limit)
        fail("trtexec has not ended after {:g} s, which is the device's --trtexec-timeout",
             settings_.timeout);
    });
    return {Console(result.output + "\n&&&& \n" + result.errors), std::move(result)};
  }

  Console run(const Words& words, std::string_view job, const Progress& progress, double seconds = 0) const {
    Outcome outcome = attempt(words, progress, seconds);
    if (outcome.process.status != 0 || !outcome.console.passed())
      fail("TensorRT {} cannot {}: {}", version_, job, outcome.cause());
    return std::move(outcome.console);
  }

  // trtexec runs at other sizes with a warning at most.
  static void require_shapes(const Console& console, const InputShapes& wanted, const std::string& label) {
    if (console.guessed_shapes())
      fail<UsageError>("'{}' has inputs of free size, and the time depends on it: pass --shape NAME=DIMS",
                       label);
    const InputShapes found = console.input_shapes();
    for (const auto& [name, shape] : wanted) {
      if (!found.empty() && (!found.contains(name) || found.at(name) != shape))
        fail<UsageError>("'{}' does not take {} for '{}', but {}", label, to_string(shape), name,
                         spell(found));
    }
  }

  TrtexecSettings settings_;
  std::string program_;
  std::string version_;
  std::string gpu_;
  double capability_ = 0;
};

}  // namespace

std::unique_ptr<Runtime> open_tensorrt(const TrtexecSettings& settings) {
  return std::make_unique<TensorRt>(settings);
}

Words build_flags(const CompileOptions& options) {
  const auto& [precisions, shapes] = options;
  Words flags;
  if (precisions.by_types) flags.emplace_back("--stronglyTyped");
  if (precisions.fp16) flags.emplace_back("--fp16");
  if (precisions.int8) flags.emplace_back("--int8");
  if (!precisions.fp32_layers.empty()) {
    append(flags, {"--precisionConstraints=obey",
                   fmt::format("--layerPrecisions={}:fp32", fmt::join(precisions.fp32_layers, ":fp32,"))});
  }
  if (shapes.empty()) return flags;
  for (const auto& [flag, member] :
       {std::pair{"min", &ShapeRange::min}, {"opt", &ShapeRange::opt}, {"max", &ShapeRange::max}}) {
    InputShapes own;
    for (const auto& [name, range] : shapes) own[name] = range.*member;
    flags.push_back(fmt::format("--{}Shapes={}", flag, spell(own)));
  }
  return flags;
}

Words timing_flags(int major_version, bool cuda_graph, bool with_copies) {
  Words flags;
  // 11 turned all three defaults round.
  if (major_version >= 11) {
    if (!cuda_graph) flags.emplace_back("--noCudaGraph");
    if (with_copies) flags.emplace_back("--includeDataTransfers");
    return flags;
  }
  if (cuda_graph) flags.emplace_back("--useCudaGraph");
  flags.emplace_back("--useSpinWait");
  if (!with_copies) flags.emplace_back("--noDataTransfers");
  return flags;
}

}  // namespace planish::tensorrt
