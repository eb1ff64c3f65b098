#include "deploy/settings.h"

#include <fmt/ranges.h>

#include <charconv>
#include <ranges>

#include "base/error.h"

namespace planish {
namespace {

template <typename Number>
Number number(const std::string& key, const std::string& text, Number least, Number most) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value >= least && value <= most)) {
    fail<UsageError>("{} '{}' is not a number from {} to {}", key, text, least, most);
  }
  return value;
}

bool is_first(const std::string& key, const std::string& text, std::string_view first,
              std::string_view second) {
  if (text != first && text != second)
    fail<UsageError>("{} '{}' is not one of: {}, {}", key, text, first, second);
  return text == first;
}

}  // namespace

BuildSettings parse_settings(const Settings& settings) {
  BuildSettings read;
  auto& [activations, weights] = read.scheme;
  for (const auto& [key, text] : settings) {
    if (key == "processor") {
      read.processor = parse_processor(text);
    } else if (key == "target_version") {
      read.target_version = text;
    } else if (key == "precision") {
      read.fp8 = is_first(key, text, "fp8", "int8");
    } else if (key == "floats") {
      read.half = is_first(key, text, "fp16", "fp32");
    } else if (key == "shape") {
      read.shape = text;
    } else if (key == "method") {
      activations.method = parse_range_method(text);
    } else if (key == "percentile") {
      activations.percentile = number(key, text, 50.0, 100.0);
    } else if (key == "activations") {
      activations.symmetric = is_first(key, text, "symmetric", "asymmetric");
    } else if (key == "weights") {
      weights.symmetric = is_first(key, text, "symmetric", "asymmetric");
    } else if (key == "granularity") {
      weights.per_channel = is_first(key, text, "per-channel", "per-tensor");
    } else if (key == "recovery") {
      read.recovery = parse_recovery(text);
    } else if (key == "samples") {
      if (text != "auto") read.samples = number<size_t>(key, text, 1, 100'000'000);
    } else if (key == "seed") {
      read.seed = number<uint64_t>(key, text, 0, UINT64_MAX);
    } else {
      fail<UsageError>("setting '{}' is not one of: {}", key,
                       fmt::join(to_settings(read) | std::views::keys, ", "));
    }
  }
  return read;
}

void fit_to_target(BuildSettings& settings, const Settings& given, const Target& target) {
  const std::string& name = target.description.target;
  if (settings.half == true && !target.compiler)
    fail<UsageError>("Planish builds for {} with FP32 floats alone", name);
  settings.half = settings.half.value_or(target.compiler.has_value());
  if (!target.description.arithmetic.quantizes_inputs_only) return;
  for (const char* key : {"activations", "weights"}) {
    if (given.contains(key) && given.at(key) == "asymmetric")
      fail<UsageError>("{} has no zero points, so its {} must be symmetric", name, key);
  }
  settings.scheme.activations.symmetric = settings.scheme.activations.centred = true;
  if (!settings.fp8) return;
  // Clipping and recovery are for a grid of even steps, which FP8's is not.
  if (!given.contains("method")) settings.scheme.activations.method = parse_range_method("minmax");
  if (!settings.recovery.automatic && !settings.recovery.methods.empty())
    fail<UsageError>("accuracy recovery is for INT8; FP8 takes --recovery none");
  settings.recovery = {};
}

Settings to_settings(const BuildSettings& settings) {
  const auto& [activations, weights] = settings.scheme;
  return {{"processor", std::string(to_string(settings.processor))},
          {"target_version", settings.target_version},
          {"precision", settings.fp8 ? "fp8" : "int8"},
          {"floats", settings.half == true ? "fp16" : "fp32"},
          {"shape", settings.shape},
          {"method", std::string(to_string(activations.method))},
          {"percentile", fmt::to_string(activations.percentile)},
          {"activations", activations.symmetric ? "symmetric" : "asymmetric"},
          {"weights", weights.symmetric ? "symmetric" : "asymmetric"},
          {"granularity", weights.per_channel ? "per-channel" : "per-tensor"},
          {"recovery", to_string(settings.recovery)},
          {"samples", settings.samples ? fmt::to_string(*settings.samples) : "auto"},
          {"seed", fmt::to_string(settings.seed)}};
}

}  // namespace planish
