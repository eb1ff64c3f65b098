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

constexpr auto dynamic_names = std::to_array<std::string_view>({"none", "linear", "all"});

size_t position_in(const std::string& key, const std::string& text,
                   std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end())
    fail<UsageError>("{} '{}' is not one of: {}", key, text, fmt::join(choices, ", "));
  return found - choices.begin();
}

bool is_first(const std::string& key, const std::string& text, std::string_view first,
              std::string_view second) {
  return position_in(key, text, std::array{first, second}) == 0;
}

void fit_dynamic_layers(BuildSettings& settings, bool is_given, Target& target) {
  const bool has_any = std::ranges::any_of(
      target.kernels, [](const KernelRule& rule) { return rule.dynamic_from.has_value(); });
  if (!has_any && is_given && settings.dynamic != Dynamic::none)
    fail<UsageError>("Planish has no dynamic layers for {}", target.description.target);
  // Whoever wants integers at the ends wants them in between too.
  if (!has_any || (!is_given && settings.ports.type != DType::float32)) settings.dynamic = Dynamic::none;
  for (KernelRule& rule : target.kernels) {
    if (!has_any || rule.role != Role::weighted) continue;
    if (settings.dynamic == Dynamic::none) rule.doubt = {};
    if (settings.dynamic == Dynamic::all && !rule.dynamic_from)
      rule.doubt = {Doubt::Kind::small, "it has no dynamic kernel"};
    if (rule.dynamic_from > settings.dynamic) rule.dynamic_from.reset();
  }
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
    } else if (key == "io_type") {
      read.ports.type = std::array{DType::float32, DType::int8, DType::uint8}.at(
          position_in(key, text, std::array<std::string_view, 3>{"float32", "int8", "uint8"}));
    } else if (key == "io_layout") {
      read.ports.channels_last = is_first(key, text, "nhwc", "nchw");
    } else if (key == "dynamic") {
      read.dynamic = static_cast<Dynamic>(position_in(key, text, dynamic_names));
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

void fit_to_target(BuildSettings& settings, const Settings& given, Target& target) {
  const std::string& name = target.description.target;
  if (settings.half == true && !target.compiler)
    fail<UsageError>("Planish builds for {} with FP32 floats alone", name);
  settings.half = settings.half.value_or(target.compiler.has_value());
  const PortOptions& ports = settings.ports;
  if (!target.converter && (ports.type != DType::float32 || ports.channels_last))
    fail<UsageError>(
        "{} keeps the model's own inputs and outputs; their type and layout are for --target litert", name);
  fit_dynamic_layers(settings, given.contains("dynamic"), target);
  if (target.description.arithmetic.needs_symmetric_weights && !settings.scheme.weights.symmetric)
    fail<UsageError>("{} has no zero points for weights, so they must be symmetric", name);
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
          {"io_type", std::string(to_string(settings.ports.type))},
          {"io_layout", settings.ports.channels_last ? "nhwc" : "nchw"},
          {"dynamic", std::string(dynamic_names.at(static_cast<size_t>(settings.dynamic)))},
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
