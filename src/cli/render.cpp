#include "cli/render.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <ranges>

#include "cli/text.h"

namespace planish {
namespace {

using namespace cli;

std::string percent(const Json& json) { return fmt::format("{:.2f}%", number(json)); }

std::string wrote(const Json& result) {
  return fmt::format("Wrote {} ({})\n", text(result["output"]), size(result["size_bytes"]));
}

std::string counts(const Json& by_name) {
  std::string lines;
  for (const auto& [name, count] : by_name.items())
    lines += fmt::format("  {:>5}  {}\n", count.get<int>(), name);
  return lines;
}

std::string_view codes(const Json& result) {
  return result["settings"]["precision"] == "fp8" ? "FP8" : "INT8";
}

std::string reformats(const Json& figures) {
  return fmt::format("{} reformats take {:.3f} ms, {:.1f}% of the layers' time\n",
                     figures["count"].get<int>(), number(figures["ms"]), 100 * number(figures["share"]));
}

std::string layer_summary(const Json& result) {
  const Json& layers = result["layers"];
  constexpr size_t most_reasons = 6;
  std::string lines = fmt::format("{} layers in {}, {} in float\n", layers["int8"].get<int>(), codes(result),
                                  layers["float"].get<int>());
  if (const int before = layers["quantized_before"]; before > 0)
    lines += fmt::format("{} more were quantized already, and keep their scales\n", before);
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const Json& layer : layers["in_float"]) by_reason[text(layer["reason"])].push_back(text(layer["id"]));
  for (const auto& [reason, ids] : by_reason | std::views::take(most_reasons)) {
    lines += fmt::format("  {}{}: {}\n", ids[0],
                         ids.size() > 1 ? fmt::format(" and {} more", ids.size() - 1) : "", reason);
  }
  return lines + (by_reason.size() > most_reasons ? "  The plan gives the other reasons.\n" : "");
}

std::string comparison(const Json& check) {
  if (!check["compared"].get<bool>()) return "Not compared with the original\n";
  return fmt::format("Matches the original, within {:.1e} of its outputs' range\n",
                     number(check["relative_error"]));
}

// Of a converted file.
std::string ports(const Json& file) {
  std::string lines;
  for (const auto& [key, title] : {std::pair{"inputs", "Input"}, {"outputs", "Output"}}) {
    for (const Json& port : file.value(key, Json::array())) {
      lines += fmt::format("{} '{}': {} {}", title, text(port["name"]), text(port["type"]),
                           port["shape"].get<std::vector<int64_t>>());
      if (port.contains("scale"))
        lines +=
            fmt::format(", scale {:g}, zero point {}", number(port["scale"]), port["zero_point"].get<int>());
      lines += "\n";
    }
  }
  return lines;
}

// "Top-1: 69.76%  Top-5: 89.08%"
std::string scores(const Json& scored, const std::string& metric) {
  if (metric == "top1")
    return fmt::format("Top-1: {}  Top-5: {}\n", percent(scored["top1"]), percent(scored["top5"]));
  if (metric == "map")
    return fmt::format("mAP50-95: {:.2f}  mAP50: {:.2f}\n", number(scored["map"]), number(scored["map50"]));
  return fmt::format("{}: {:.2f}\n", metric == "miou" ? "mIoU" : metric, number(scored["score"]));
}

std::string agreement(const Json& evaluation) {
  std::string lines;
  for (const auto& [key, title] :
       {std::pair{"drop", "Measured drop"}, {"estimated_drop", "Estimated drop"}}) {
    if (!evaluation.contains(key)) continue;
    const Json& drop = evaluation[key];
    lines += fmt::format("{}: {:+.2f} points (95% interval {:+.2f} to {:+.2f})\n", title,
                         number(drop["points"]), number(drop["low"]), number(drop["high"]));
  }
  if (evaluation.contains("agreement")) {
    lines += fmt::format("Same top-1 class as the float model: {}; KL divergence {:.4f}\n",
                         percent(evaluation["agreement"]), number(evaluation["kl_divergence"]));
  } else if (evaluation.contains("kept_detections")) {
    lines += fmt::format("Keeps {} of the float model's {} confident detections\n",
                         percent(evaluation["kept_detections"]), number(evaluation["confident_detections"]));
  } else if (evaluation.contains("pixel_agreement")) {
    lines += fmt::format("Same class as the float model on {} of the pixels\n",
                         percent(evaluation["pixel_agreement"]));
  } else {
    for (const Json& output : evaluation.value("outputs", Json::array())) {
      lines +=
          fmt::format("Output '{}': {:.1f} dB from the float model, {:.1f} dB in its worst channel\n",
                      text(output["name"]), number(output["snr_db"]), number(output["worst_channel_snr_db"]));
    }
  }
  return lines + (evaluation.contains("implausible")
                      ? fmt::format("Warning: {}\n", text(evaluation["implausible"]))
                      : "");
}

}  // namespace

std::string render_check(const Json& result) {
  std::string lines;
  for (const Json& finding : result["findings"]) {
    const std::string place = text(finding["node"]).empty()
                                  ? ""
                                  : fmt::format("{} node '{}': ", text(finding["op"]), text(finding["node"]));
    lines += fmt::format("{}: {}{}\n  remedy: {}\n", text(finding["severity"]), place,
                         text(finding["problem"]), text(finding["remedy"]));
  }
  const std::string version = text(result["runtime_version"]);
  return lines + fmt::format("{}{}{} {} {}\n", text(result["description"]["target"]),
                             version.empty() ? "" : " ", version,
                             result["supported"].get<bool>() ? "runs" : "cannot run", text(result["model"]));
}

std::string render_plan(const Json& result) {
  return fmt::format("Steps:\n{}{} refusals\n{}Wrote {}\n", counts(result["steps"]),
                     result["refusals"].get<int>(), layer_summary(result), text(result["output"]));
}

std::string render_transform(const Json& result) {
  return fmt::format("{} nodes became {}{}\n{}{}{}", result["nodes"]["before"].get<int>(),
                     result["nodes"]["after"].get<int>(),
                     result["groups"].empty() ? "" : ", in these groups and beside them:",
                     counts(result["groups"]), comparison(result["check"]), wrote(result));
}

std::string render_quantize(const Json& result) {
  const Json& settings = result["settings"];
  const std::string purpose =
      result["target"] == "litert" ? "litert"
      : text(settings["target_version"]).empty()
          ? fmt::format("processor '{}'", text(settings["processor"]))
          : fmt::format("{} {}", text(result["target"]), text(settings["target_version"]));
  const std::string command = result["build_command"];
  return fmt::format("Calibrated on {} samples{}, for {}\n{}{}{}", result["samples"].get<int>(),
                     result["cached"].get<bool>() ? " (cached)" : "", purpose, layer_summary(result),
                     wrote(result), command.empty() ? "" : fmt::format("Build it with: {}\n", text(command)));
}

std::string render_compile(const Json& result) {
  if (!result.contains("built_with")) return comparison(result["check"]) + ports(result) + wrote(result);
  return fmt::format("Built in {:.0f} s by {}, with: {}\n{}", number(result["build_seconds"]),
                     place(result["device"]), text(result["built_with"]), wrote(result));
}

std::string render_profile(const Json& result) {
  constexpr size_t most_layers = 15;
  std::string lines;
  std::vector<Json> layers = result["layers"];
  std::erase_if(layers, [](const Json& layer) { return layer["mean_ms"].is_null(); });
  if (!layers.empty()) {
    std::ranges::stable_sort(layers, std::greater(),
                             [](const Json& layer) { return number(layer["mean_ms"]); });
    double total = 0;
    for (const Json& layer : layers) total += number(layer["mean_ms"]);
    std::vector<Row> rows{{fmt::format("Slowest of {} layers", layers.size()), "Kernel", "ms", "Share"}};
    for (const Json& layer : layers | std::views::take(most_layers)) {
      rows.push_back({text(layer[layer["source"].is_null() ? "name" : "source"]), text(layer["op"]),
                      fmt::format("{:.3f}", number(layer["mean_ms"])),
                      percent(total > 0 ? 100 * number(layer["mean_ms"]) / total : 0)});
    }
    lines = table(rows, 2) + "\n";
    if (result.contains("reformats")) {
      lines += fmt::format(
          "{} layers ran in 8 bits; {}",
          std::ranges::count(layers, true, [](const Json& layer) { return layer["integer"] == true; }),
          reformats(result["reformats"]));
    }
  }
  const auto has = [&](const char* key) { return !result.value(key, Json()).is_null(); };
  lines +=
      place(result["device"]) + (has("runs") ? fmt::format(", {} runs\n", result["runs"].get<int>()) : "\n");
  if (has("load_ms") && has("first_run_ms")) {
    lines += fmt::format("Loading: {:.1f} ms; first run: {:.3f} ms\n", number(result["load_ms"]),
                         number(result["first_run_ms"]));
  }
  for (const auto& [key, title] :
       {std::pair{"peak_memory_bytes", "Peak memory"}, {"gpu_memory_bytes", "GPU memory"}}) {
    if (has(key)) lines += fmt::format("{}: {}\n", title, size(result[key]));
  }
  if (has("delegation"))
    lines += fmt::format("Delegation to {}: {}\n", text(result["delegation"]["delegate"]),
                         text(result["delegation"]["share"]));
  std::vector<std::string> figures;
  for (const auto& [name, ms] : result["latency_ms"].items()) {
    if (!ms.is_null()) figures.push_back(fmt::format("{} {:.3f} ms", name, number(ms)));
  }
  lines += fmt::format("Latency: {}; throughput {:.1f} qps\n", fmt::join(figures, ", "),
                       number(result["throughput_qps"]));
  if (has("statistic")) lines += fmt::format("Statistic: {}\n", text(result["statistic"]));
  for (const Json& warning : result["warnings"]) lines += fmt::format("Warning: {}\n", text(warning));
  return lines;
}

std::string render_eval(const Json& result) {
  std::string lines = fmt::format("{} samples\n", result["samples"].get<int>());
  if (result.contains("score")) lines += scores(result, text(result["metric"]));
  if (result.contains("reference"))
    lines += "Reference " + scores(result["reference"], text(result["metric"]));
  return lines + agreement(result);
}

std::string render_invoke(const Json& result) {
  return fmt::format("Wrote the outputs of {} samples to {}\n", result["samples"].get<int>(),
                     text(result["output"]));
}

std::string render_deploy(const Json& result) {
  const Json& evaluation = result["evaluation"];
  const bool labelled = evaluation.contains("score");
  const bool given_in_float = result["layers"]["quantized_before"] == 0;
  const bool classifier = evaluation.contains("agreement");
  const bool is_engine = result["float"].contains("evaluation");
  std::vector<Row> rows{
      {"Variant"},
      {is_engine        ? text(result["float"]["name"])
       : given_in_float ? "Float"
                        : "As given"},
      {fmt::format("Planish {}",
                   result["verdict"]["quantized"].get<bool>() || !given_in_float ? codes(result) : "float")}};
  const Json baseline = is_engine ? result["float"]["evaluation"] : evaluation.value("reference", Json());
  const auto column = [&](std::string title, std::string before, std::string after) {
    rows[0].push_back(std::move(title));
    rows[1].push_back(std::move(before));
    rows[2].push_back(std::move(after));
  };
  const auto measured = [&](std::string title, const auto& spell) {
    column(std::move(title), spell(result["float"]), spell(result["delivered"]));
  };
  if (labelled && !evaluation.contains("top5")) {
    const auto score = [](const Json& scored) { return fmt::format("{:.2f}", number(scored["score"])); };
    column(text(evaluation["metric"]), score(baseline), score(evaluation));
  } else if (labelled) {
    column("Top-1", percent(baseline["top1"]), percent(evaluation["top1"]));
    column("Top-5", percent(baseline["top5"]), percent(evaluation["top5"]));
  } else if (classifier) {
    column("Agreement", is_engine ? percent(baseline["agreement"]) : "-", percent(evaluation["agreement"]));
  }
  const Json& device = result["device"];
  if (!device.is_null()) {
    measured("Latency (ms)",
             [](const Json& build) { return fmt::format("{:.3f}", number(build["latency_ms"]["median"])); });
    measured("Throughput",
             [](const Json& build) { return fmt::format("{:.1f} qps", number(build["throughput_qps"])); });
    column("Speed-up", "1.00x", fmt::format("{:.2f}x", number(result["speedup"])));
  }
  measured("Size", [](const Json& build) { return size(build["size_bytes"]); });

  std::string lines = fmt::format("Wrote {}\n{}", text(result["output"]), layer_summary(result));
  lines += ports(result["delivered"]);
  if (result.contains("run"))
    lines += fmt::format("Recorded as {}\n",
                         text(result["run"][text(result["run"]["url"]).empty() ? "id" : "url"]));
  for (const Json& id : result["layers"]["not_run_in_integers"])
    lines += fmt::format("  {}: planned in {}, but ran in float\n", text(id), codes(result));
  if (result["delivered"].contains("reformats")) lines += reformats(result["delivered"]["reformats"]);
  if (device.is_null()) {
    lines += fmt::format("To build and time both, in that folder:\n  {}\n  {}\n",
                         text(result["float"]["command"]), text(result["delivered"]["command"]));
  }
  lines += fmt::format(
      "{}, on {} {}samples\n",
      device.is_null() ? "Simulated with ONNX Runtime"
      : device.contains("results_from")
          ? fmt::format("Timed with {}\nAccuracy measured on {}", place(device), text(device["results_from"]))
          : "Measured with " + place(device),
      evaluation["samples"].get<int>(), evaluation["held_out"].get<bool>() ? "held-out " : "calibration ");
  return lines + agreement(evaluation) + text(result["verdict"]["text"]) + "\n\n" + table(rows);
}

std::string render_added_device(const Json& result) {
  return fmt::format("Added {0}; `planish device test {0}` tries it\n", text(result["name"]));
}

std::string render_devices(const Json& result) {
  std::vector<Row> rows{{"Name", "Address", "Settings"}};
  for (Json device : result["devices"]) {
    rows.push_back({text(device["name"]), text(device.value("address", Json("?")))});
    device.erase("name");
    device.erase("address");
    rows.back().push_back(device.empty() ? "" : device.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return table(rows, 3);
}

std::string render_device_test(const Json& result) {
  const Json& device = result["device"];
  if (device.contains("service")) return place(device) + " is there; nothing was uploaded\n";
  std::string lines = fmt::format("{}\n{}: {}, {} ({}), {:.1f} GB\n", place(device), text(device["host"]),
                                  text(device["system"]), text(device["architecture"]),
                                  text(device["family"]), number(device["memory_bytes"]) / 1e9);
  if (device.contains("results_from"))
    lines += fmt::format("Results come from {}\n", text(device["results_from"]));
  for (const Json& accelerator : device["accelerators"])
    lines += fmt::format("Accelerator: {}\n", text(accelerator));
  std::vector<Row> rows{{"Test", "Result", "Float, steps off", "INT8, steps off", "Layers run in integers"}};
  for (const Json& model : result["models"]) {
    rows.push_back(
        {text(model["name"]), model["agrees"] == true ? "right" : "WRONG",
         fmt::format("{:.2f}", number(model["float_steps"])),
         fmt::format("{:.2f}", number(model["int8_steps"])),
         fmt::format("{} of {}", model["ran_in_integers"].get<int>(), model["layers"].get<int>())});
  }
  return lines + "\n" + table(rows, 2);
}

std::string render_removed_device(const Json& result) {
  return fmt::format("Removed {}\n", text(result["removed"]));
}

}  // namespace planish
