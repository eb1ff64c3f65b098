#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "base/shell.h"
#include "cli/device_arguments.h"
#include "cli/hub_arguments.h"
#include "cli/import.h"
#include "cli/render.h"
#include "deploy/commands.h"

namespace planish {
namespace {

// Every command's options; each command binds the ones it has.
struct Options {
  DeployOptions deploy;
  ProfileOptions profile;
  MetricOptions metric;
  std::string source;
  Path reference;
  Path output;
  bool json = false;

  JobOptions& job() { return deploy.quantize.job; }
  DataOptions& data() { return deploy.quantize.calibration; }
};

class Command {
 public:
  Command(CLI::App& app, Options& options) : app_(app), options_(options) {}

  CLI::App* operator->() { return &app_; }

  Command& model() {
    app_.add_option("MODEL", options_.job().model, "An ONNX file")->required()->type_name("");
    app_.add_option("--target", options_.job().target,
                    "The runtime to build for: onnxruntime, tensorrt or litert")
        ->type_name("T");
    setting("target_version", "V", "Of TensorRT, from 8.6 to 11 (the device's, or 10.3)");
    app_.add_option("--device", options_.job().device, "The device to build for, from `planish device list`")
        ->type_name("D");
    setting("processor", "P", "any (default), or a faster form for x86-vnni, x86-avx2 or arm alone");
    setting("floats", "F", "What TensorRT computes unquantized layers in: fp16 (default) or fp32");
    setting("io_type", "T", "Of a .tflite file's inputs and outputs: float32 (default), int8 or uint8");
    setting("io_layout", "L", "Of those with four axes: nchw (default, as in the model) or nhwc");
    return shapes(options_.job().settings["shape"], "NAME=DIMS",
                  "An input's shape, as 1x3x224x224 or MIN:OPT:MAX[:TEST]");
  }

  Command& plan() {
    app_.add_option("--plan", options_.job().plan, "Follow this plan, with its edits")->type_name("FILE");
    return *this;
  }

  Command& precision() {
    app_.add_option("--skip", options_.job().skip, "Keep layers in float, by name or type; may be repeated")
        ->type_name("GLOB")
        ->allow_extra_args(false);
    setting("precision", "P", "int8 (default), or fp8 for TensorRT");
    setting("method", "M", "How ranges are chosen: mse (default), minmax, percentile or entropy");
    setting("percentile", "P", "For the percentile method (99.999)");
    setting("activations", "S", "asymmetric (default) or symmetric");
    setting("weights", "S", "symmetric (default) or asymmetric");
    setting("granularity", "G", "Of weight scales: per-channel (default) or per-tensor");
    setting("dynamic", "L",
            "LiteRT layers that scale their float inputs as they run: linear (default), all or none");
    setting("recovery", "R", "auto (default), none, or some of equalize,smooth,clip,round,bias");
    setting("samples", "N",
            "How many samples calibration draws, across all classes (128, or 16 feeds if that is more)");
    setting("seed", "N", "Of that draw (0)");
    return *this;
  }

  Command& calibration() {
    app_.add_flag("!--no-cache", options_.deploy.quantize.cache, "Neither read nor write cached statistics");
    return data("--calib", "Sample inputs: a folder of images, a list, .npy or .npz");
  }

  Command& data(const std::string& flag, const std::string& help, bool required = true) {
    app_.add_option(flag, options_.data().source, help)->type_name("DATA")->required(required);
    PreprocessOptions& preprocess = options_.data().preprocess;
    auto* images = app_.add_option_group("Images", "These take the place of what `planish import` recorded");
    images
        ->add_option("--preprocess", preprocess.preset,
                     "imagenet (resize 256, crop 224, its mean and std), yolo or yolox")
        ->type_name("NAME");
    images->add_option("--resize", preprocess.resize, "The shorter side, before the crop")->type_name("N");
    list(*images, "--crop", preprocess.crop, "N|H,W", "The centre crop, or the size to fit");
    images->add_option("--fit", preprocess.fit, "crop, stretch, letterbox or letterbox-corner")
        ->type_name("NAME");
    images->add_option("--pad", preprocess.pad, "The padding's grey level (114 for a letterbox, else 0)")
        ->type_name("N");
    images->add_flag("--bgr,!--rgb", preprocess.bgr, "The order of the model's channels");
    images->add_option("--pixel-range", preprocess.pixel_range, "The value of white: 1 (default) or 255")
        ->type_name("N");
    images->add_option("--interpolation", preprocess.interpolation, "bilinear, bicubic or nearest")
        ->type_name("NAME");
    list(*images, "--mean", preprocess.mean, "R,G,B", "Subtracted from pixels scaled to that range");
    list(*images, "--std", preprocess.std, "R,G,B", "What they are then divided by");
    return *this;
  }

  Command& classes() {
    app_.add_option("--classes", options_.data().classes, "The model's class names, one a line")
        ->type_name("FILE");
    return *this;
  }

  Command& metric(MetricOptions& metric) {
    app_.add_option("--metric", metric.name, "top1, map, miou or distance (by the labels and outputs)")
        ->type_name("NAME");
    app_.add_option("--layout", metric.layout,
                    "A detector's outputs: yolov5, yolov8, rows, separate, detr...")
        ->type_name("NAME");
    return *this;
  }

  Command& artifact() {
    app_.add_option("ARTIFACT", options_.profile.run.artifact,
                    "An ONNX or .tflite file, or a TensorRT engine")
        ->required()
        ->type_name("");
    app_.add_option("--device", options_.profile.run.device, "Where to run, from `planish device list`")
        ->type_name("D");
    return *this;
  }

  Command& threads(int& count) {
    app_.add_option("--threads", count, "Threads for one inference (all processors)")
        ->option_text("N")
        ->check(CLI::Range(1, 4096));
    return *this;
  }

  Command& shapes(std::string& joined, const std::string& form, const std::string& help) {
    app_.add_option("--shape", joined, help)->type_name(form)->join(';');
    return *this;
  }

  Command& output(const std::string& form, const std::string& help) {
    app_.add_option("-o,--output", options_.output, help)->type_name(form)->required();
    return *this;
  }

 private:
  void setting(const std::string& key, const std::string& form, const std::string& help) {
    std::string flag = "--" + key;
    std::ranges::replace(flag, '_', '-');
    app_.add_option(flag, options_.job().settings[key], help)->type_name(form);
  }

  template <typename T>
  static void list(CLI::App& group, const std::string& flag, std::vector<T>& values, const std::string& form,
                   const std::string& help) {
    group.add_option(flag, values, help)->option_text(form)->delimiter(',');
  }

  CLI::App& app_;
  Options& options_;
};

void add_commands(CLI::App& app, const std::shared_ptr<Options>& shared, Invocation& chosen) {
  Options& o = *shared;
  const auto add = [&](const std::string& name, const std::string& summary, const std::string& example,
                       std::string (*render)(const Json&), Json (*run)(Options&, Progress&)) {
    CLI::App& command = *app.add_subcommand(name, summary);
    command.footer(fmt::format("Example:\n  planish {} {}", name, example));
    command.add_flag("--json", o.json, "Print one JSON object");
    command.callback([&chosen, shared, render, run] {
      std::erase_if(shared->job().settings, [](const auto& setting) { return setting.second.empty(); });
      chosen = {[shared, run](Progress& progress) { return run(*shared, progress); }, render, shared->json};
    });
    return Command(command, o);
  };

  add("import", "Export a PyTorch model to ONNX, with its preprocessing and classes",
      "timm:resnet18.a1_in1k -o r18.onnx", nullptr,
      [](Options& o, Progress&) -> Json { run_importer(o.source, o.output, o.json); })
      .output("MODEL.onnx", "The file to write")
      ->add_option("SOURCE", o.source, "timm:NAME, torchvision:NAME, hf:NAME or FILE.pt2")
      ->required()
      ->type_name("");

  add("check", "List what the target cannot run, with remedies", "model.onnx", render_check,
      [](Options& o, Progress& progress) { return check(o.job(), progress); })
      .model();

  add("plan", "Write what Planish would do, for you to edit", "model.onnx -o plan.json", render_plan,
      [](Options& o, Progress& progress) { return write_plan(o.job(), o.output, progress); })
      .model()
      .plan()
      .precision()
      .output("FILE", "The plan to write");

  add("transform", "Simplify and fuse, and check the result", "model.onnx -o fused.onnx", render_transform,
      [](Options& o, Progress& progress) { return transform(o.job(), o.output, progress); })
      .model()
      .plan()
      .output("FILE", "The ONNX file to write");

  add("quantize", "Calibrate, and write an INT8 model", "model.onnx --calib images -o int8.onnx",
      render_quantize,
      [](Options& o, Progress& progress) { return quantize(o.deploy.quantize, o.output, progress); })
      .model()
      .plan()
      .calibration()
      .precision()
      .output("FILE", "The ONNX file to write");

  add("compile", "Make the artifact that the target's runtime loads",
      "model.onnx --shape input=1x3x224x224 -o ready.onnx", render_compile,
      [](Options& o, Progress& progress) { return compile(o.deploy.quantize, o.output, progress); })
      .model()
      .data("--calib", "Samples that show what would overflow FP16, for TensorRT", false)
      .output("ARTIFACT", "The file to write");

  Command profiler =
      add("profile", "Measure latency, in all and by layer", "int8.onnx --threads 1", render_profile,
          [](Options& o, Progress& progress) { return profile(o.profile, progress); });
  profiler.artifact()
      .threads(o.profile.run.threads)
      .shapes(o.profile.shape, "NAME=DIMS", "An input's shape, as 1x3x224x224");
  profiler->add_option("--method", o.profile.method, "layerwise (default), model, or wall for the wall clock")
      ->type_name("M");
  auto* seconds = profiler->add_option("--seconds", o.profile.seconds, "How long to measure (1)")
                      ->option_text("S")
                      ->check(CLI::Range(0.0, 86400.0));
  profiler->add_option("--runs", o.profile.runs, "How many runs to measure instead")
      ->option_text("N")
      ->excludes(seconds);
  profiler->add_option("--burn-ins", o.profile.burn_ins, "Runs before those (3)")->type_name("N");
  profiler
      ->add_option("--cold-starts", o.profile.cold_starts, "How often to time loading and a first run (1)")
      ->type_name("N");
  profiler->add_option("-o,--output", o.profile.output, "Write the result as JSON")->type_name("FILE");
  profiler->add_option("--trace", o.profile.trace, "Write the layers as a Chrome trace")->type_name("FILE");

  add("eval", "Measure accuracy, or agreement with a reference",
      "int8.onnx --data val --reference model.onnx", render_eval,
      [](Options& o, Progress& progress) {
        return eval(o.profile.run, o.data(), o.reference, o.metric, progress);
      })
      .artifact()
      .data("--data", "Samples, with or without labels")
      .classes()
      .metric(o.metric)
      ->add_option("--reference", o.reference, "The float model to compare with")
      ->type_name("MODEL");

  add("invoke", "Run a model and save its outputs", "int8.onnx --data images -o outputs.npz", render_invoke,
      [](Options& o, Progress& progress) { return invoke(o.profile.run, o.data(), o.output, progress); })
      .artifact()
      .data("--data", "The samples to run")
      .output("OUT", "A .npz or .npy file, or a folder for one file a feed");

  Command deployer =
      add("deploy", "Find the fastest build that keeps the accuracy, and write it with its report",
          "model.onnx --calib train --eval val -o out", render_deploy,
          [](Options& o, Progress& progress) { return deploy(o.deploy, o.output, progress); });
  deployer.model()
      .metric(o.deploy.metric)
      .plan()
      .calibration()
      .classes()
      .precision()
      .threads(o.deploy.threads)
      .output("DIR", "The folder to write into");
  deployer->add_option("--eval", o.deploy.evaluation, "Samples to report on")->type_name("DATA");
  deployer->add_option("--max-drop", o.deploy.max_drop, "The accuracy that may be lost (1.0)")
      ->type_name("POINTS");
  deployer
      ->add_option("--max-builds", o.deploy.max_builds, "How many TensorRT engines the search may build (6)")
      ->type_name("N");
  deployer->add_option("--project", o.deploy.project, "Where the run is recorded (the model's name)")
      ->type_name("NAME");
  deployer
      ->add_option("--time-limit", o.deploy.time_limit, "When to end the search and deliver the best so far")
      ->type_name("SECONDS");
}

}  // namespace

std::optional<Invocation> parse_arguments(std::span<char*> arguments) {
  CLI::App app("Makes a trained model as fast as its accuracy allows, and measures it.", "planish");
  app.set_version_flag("--version", fmt::format("planish {}", version()));
  app.footer("Example:\n  planish deploy model.onnx --calib images -o out");
  app.get_formatter()->enable_footer_formatting(false);
  app.require_subcommand(0, 1);
  Invocation chosen;
  const auto options = std::make_shared<Options>();
  std::vector<std::string> words(arguments.begin(), arguments.end());
  words.at(0) = "planish";
  options->deploy.command = shell_line(words);
  add_commands(app, options, chosen);
  add_device_commands(app, chosen);
  add_hub_commands(app, chosen);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const auto given = app.get_subcommands();
    fail<UsageError>("{}; see `planish {}--help`", error.what(),
                     given.empty() ? "" : given[0]->get_name() + " ");
  }
  if (!chosen.run) fail<UsageError>("a command is needed; see `planish --help`");
  return chosen;
}

}  // namespace planish
