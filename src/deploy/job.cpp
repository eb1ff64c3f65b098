#include "deploy/job.h"

#include "base/error.h"
#include "deploy/build_record.h"
#include "graph/fingerprint.h"
#include "graph/io.h"
#include "graph/normalize.h"

namespace planish {
namespace {

Settings given_settings(const JobOptions& options, const std::optional<Plan>& given) {
  Settings settings = options.settings;
  if (!given) return settings;
  try {
    parse_settings(given->settings);
  } catch (const UsageError& error) {
    fail("cannot use the plan '{}': {}", options.plan.string(), error.what());
  }
  settings.insert(given->settings.begin(), given->settings.end());
  return settings;
}

std::string resolve_target(const JobOptions& options, const std::optional<Plan>& given) {
  if (!given) return options.target.empty() ? std::string(default_target) : options.target;
  if (!options.target.empty() && options.target != given->target) {
    fail("the plan '{}' was made for {}, not {}", options.plan.string(), given->target, options.target);
  }
  return given->target;
}

}  // namespace

Job::Job(const JobOptions& options, Progress& progress, std::shared_ptr<Device> device)
    : options_(options),
      progress_(progress),
      device_(std::move(device)),
      given_(options.plan.empty() ? std::nullopt : std::optional(load_plan(options.plan))) {
  Settings settings = given_settings(options, given_);
  const auto choose_target = [&] {
    settings_ = parse_settings(settings);
    target_ = make_target(resolve_target(options, given_), settings_.processor, settings_.target_version,
                          settings_.fp8);
    settings_.target_version = target_.description.version;
    fit_to_target(settings_, settings, target_);
  };
  // What the user typed is checked before the device is asked, for which there may be a queue.
  choose_target();
  progress.begin("Loading");
  original_ = load_model(options.model);
  plan_ = {Fingerprints(original_).of_model().hex(), target_.description.target};
  if (given_ && given_->model_fingerprint != plan_.model_fingerprint) {
    fail("the plan '{}' was made for another model than '{}', or for other weights; run `planish plan` again",
         options.plan.string(), options.model.string());
  }
  shapes_ = parse_shapes(settings_.shape, original_.signature().inputs);
  fix_dimensions(original_, shapes_);
  if (!device_) device_ = open_device(options.device, progress);
  if (target_.compiler) {
    if (const std::string version = find_compiler(); !version.empty()) settings["target_version"] = version;
    choose_target();
  } else if (target_.converter) {
    has_runtime_ = options.searches || !options.device.empty();
  } else if (!options.device.empty() && !options.settings.contains("processor")) {
    settings["processor"] = to_string(device_->machine().family);
    choose_target();
  }
  plan_.settings = to_settings(settings_);
  Normalized normalized = normalize(original_, target_.description.opset);
  model_ = std::move(normalized.model);
  for (const std::string& text : normalized.notes) note(text);
  // Constants are computed as ONNX defines them, whatever the target.
  engine_.emplace(EngineOptions{.evaluator = evaluate_on(onnxruntime()),
                                .disabled = given_ ? given_->disabled_steps() : std::set<std::string>{},
                                .progress = &progress},
                  plan_);
}

// Returns its version, or nothing if the job goes without it.
std::string Job::find_compiler() {
  constexpr double first_with_fp8 = 8.9;
  const auto asked = options_.settings.find("target_version");
  const bool is_asked = asked != options_.settings.end();
  const bool is_here = options_.device.empty();
  has_runtime_ = options_.compiles || (!is_here && !is_asked);
  if (!has_runtime_) return "";
  try {
    // The agent sees to it that no process of the vendor's outlives the job.
    if (is_here) device_ = open_device("local", progress_);
    const std::string version = runtime().version();
    if (is_asked &&
        !(version + ".")
             .starts_with(asked->second.find('.') == std::string::npos ? asked->second + "."
                                                                       : settings_.target_version + "."))
      fail("device '{}' has TensorRT {}, not {}", device_->settings().name, version, asked->second);
    if (settings_.fp8 && runtime().compute_capability() < first_with_fp8) {
      fail("FP8 needs compute capability {}, and the {} has {}", first_with_fp8, runtime().provider(),
           runtime().compute_capability());
    }
    return version;
  } catch (const Error& error) {
    if (!is_here || !options_.searches) throw;
    note(fmt::format("no engine is built, and latency is not measured: {}", error.what()));
    has_runtime_ = false;
    leave_device();
    return "";
  }
}

void Job::note(const std::string& text) {
  plan_.notes.push_back(text);
  progress_.note(text);
}

void Job::adopt_recorded_processor() {
  const Processor built_for = recorded_processor(original_.metadata);
  if (built_for == Processor::any || built_for == Processor::x86_avx2 || built_for == settings_.processor)
    return;
  if (settings_.processor != Processor::any || options_.settings.contains("processor")) {
    fail(
        "'{}' was quantized for {} processors, so it cannot become a model for {}; start from the float "
        "model",
        original_.label(), to_string(built_for), to_string(settings_.processor));
  }
  settings_.processor = built_for;
  plan_.settings = to_settings(settings_);
  target_.description =
      make_target(plan_.target, built_for, settings_.target_version, settings_.fp8).description;
}

void Job::set_samples(std::optional<size_t> samples) {
  settings_.samples = samples;
  plan_.settings = to_settings(settings_);
}

void Job::set_recovery(const Recovery& recovery) {
  settings_.recovery = recovery;
  plan_.settings = to_settings(settings_);
}

void Job::advance_to(Phase last) {
  progress_.begin("Planning");
  const auto due = [&](Phase phase) { return done_ < phase && phase <= last; };
  if (due(Phase::convert)) engine_->rewrite(model_, Phase::convert, target_.convert);
  if (due(Phase::fuse)) engine_->fuse(model_, target_.fuse);
  if (due(Phase::lower)) engine_->rewrite(model_, Phase::lower, target_.lower);
  if (given_) require_no_stale_steps(*given_, plan_, last);
  if (due(Phase::quantize)) place();
  done_ = std::max(done_.value_or(last), last);
}

void Job::place() {
  const std::vector<Kernel> kernels = find_kernels(model_, target_.kernels, *engine_);
  requests_ = skip_requests(model_, kernels, options_.skip);
  if (given_) {
    // A layer that reads as Planish would decide by itself is free to follow the layers that were edited.
    std::map<std::string, Decision> unedited;
    for (Decision& decision : Placement(model_, kernels).decisions()) unedited.emplace(decision.id, decision);
    for (const Decision& layer : given_->layers) {
      const auto usual = unedited.find(layer.id);
      if (usual == unedited.end()) {
        if (given_->disabled_steps().empty()) {
          fail("the plan's layer \"{}\" is not in the model; remove it, or run `planish plan` again",
               layer.id);
        }
        note(fmt::format("the plan's layer '{}' is gone, now that steps are turned off", layer.id));
      } else if (options_.searches && layer.reason == float_verdict_reason &&
                 layer.precision == Precision::floating) {
        continue;
      } else if (const auto automatic = automatic_precision(layer.reason)) {
        if (layer.precision != automatic) requests_.try_emplace(layer.id, layer.precision, "set in the plan");
      } else if (layer.reason != usual->second.reason && !layer.reason.empty()) {
        requests_.try_emplace(layer.id, layer.precision, layer.reason);
      } else if (layer.precision != usual->second.precision) {
        requests_.try_emplace(layer.id, layer.precision, "set in the plan");
      }
    }
  }
  placement_.emplace(model_, kernels, requests_);
  plan_.layers = placement_->decisions();
}

std::vector<Kernel> Job::kernels_of(const Model& model) const {
  Plan unrecorded;
  Engine engine({}, unrecorded);
  return find_kernels(model, target_.kernels, engine);
}

void Job::require_support(const Model& model) const {
  for (const Finding& finding : target_.check(model)) {
    if (finding.severity == Finding::Severity::error)
      throw Error(to_message(finding, plan_.target, model_.label()));
  }
}

Comparison Job::verify(const std::optional<Feed>& sample) {
  progress_.begin("Checking against the original");
  std::optional<Feed> feed = sample;
  if (!feed && !shapes_.empty())
    feed = random_feed(original_.signature().inputs, test_shapes(shapes_), 1, 32);
  Comparison comparison = require_same_results(onnxruntime(), original_, model_, feed);
  if (!comparison.skipped.empty())
    note("the result was not compared with the original, since " + comparison.skipped);
  original_runs_ = comparison.skipped.empty();
  return comparison;
}

std::vector<Path> Job::inputs() const {
  std::vector<Path> files = original_.files;
  if (given_) files.push_back(options_.plan);
  return files;
}

}  // namespace planish
