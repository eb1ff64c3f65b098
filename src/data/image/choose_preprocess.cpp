#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "data/image/preprocess.h"
#include "data/metadata.h"

namespace planish {
namespace {

constexpr int64_t max_size = 8192;

// The settings as flags and metadata spell them. Empty means not given.
struct Settings {
  std::vector<int64_t> resize;
  std::vector<int64_t> crop;
  std::string interpolation;
  std::vector<double> mean;
  std::vector<double> std;
  bool cover = false;  // Without `resize`, scales the image to cover the crop.
};

template <typename Kind>
void check(const Settings& settings, std::string_view flag_prefix) {
  for (const auto& [name, sizes] : {std::pair{"resize", &settings.resize}, {"crop", &settings.crop}}) {
    if (sizes->size() > 2 || std::ranges::any_of(*sizes, [](int64_t n) { return n < 1 || n > max_size; })) {
      fail<Kind>("{}{} takes one or two sizes from 1 to {}, found {}", flag_prefix, name, max_size,
                 fmt::join(*sizes, ", "));
    }
  }
  const std::string& filter = settings.interpolation;
  if (!filter.empty() && filter != "bilinear" && filter != "bicubic" && filter != "nearest") {
    fail<Kind>("{}interpolation is bilinear, bicubic or nearest, found '{}'", flag_prefix, filter);
  }
  // Values for levels of 0 to 255 would pass unnoticed and flatten every image.
  if (!std::ranges::all_of(settings.mean, [](double mean) { return std::abs(mean) <= 1; })) {
    fail<Kind>("{}mean is for pixels scaled to [0, 1], found {}: divide it and the std by 255", flag_prefix,
               fmt::join(settings.mean, ", "));
  }
  if (!std::ranges::all_of(settings.std, [](double std) { return std >= 1e-6 && std <= 10; })) {
    fail<Kind>("{}std is for pixels scaled to [0, 1], so above 0 and at most 10, found {}", flag_prefix,
               fmt::join(settings.std, ", "));
  }
}

const Port& image_input(const Signature& model) {
  if (model.inputs.size() != 1) {
    fail("images can feed only a model with one input, and this one has {} ({}): use .npz files",
         model.inputs.size(), fmt::join(model.inputs | std::views::transform(&Port::name), ", "));
  }
  const Port& input = model.inputs.front();
  if (!is_float(input.type.dtype) && input.type.dtype != DType::uint8) {
    fail("images cannot feed input '{}': it takes {}, not floats or uint8", input.name,
         to_string(input.type.dtype));
  }
  if (!input.type.dims) fail("images cannot feed input '{}': it has no declared shape", input.name);
  return input;
}

void choose_layout(const Port& input, Preprocess& preprocess) {
  const Dims& dims = *input.type.dims;
  const auto holds_channels = [&](size_t axis) { return dims[axis].size == 1 || dims[axis].size == 3; };
  // Where the channels are left free, ONNX's own order applies.
  if (dims.size() != 4 || dims[0].size == 0 ||
      (holds_channels(1) == holds_channels(3) && (dims[1].is_fixed() || dims[3].is_fixed()))) {
    fail("images cannot feed input '{}': its shape {} is not clearly NCHW or NHWC with 1 or 3 channels",
         input.name, to_string(dims));
  }
  preprocess.channels_last = holds_channels(3);
  preprocess.channels = dims[preprocess.channels_last ? 3 : 1].size == 1 ? 1 : 3;
  preprocess.dtype = input.type.dtype;
}

// Height and width, or nothing unless both are fixed.
std::vector<int64_t> input_size(const Port& input, bool channels_last) {
  const auto height = input.type.dims->begin() + (channels_last ? 1 : 2);
  return fixed_shape(Dims(height, height + 2)).value_or(Shape{});
}

Settings imagenet_settings(std::vector<int64_t> crop) {
  if (crop.empty()) crop = {224};
  return {
      {std::ranges::max(crop) * 256 / 224}, crop, "bilinear", {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
}

std::optional<Settings> recorded_settings(const Signature& model) {
  std::optional<Settings> settings;
  read_metadata(model, "planish.preprocess", [&](const Json& json) {
    settings = {json.value("resize", Shape{}), json.value("crop", Shape{}), json.value("interpolation", ""),
                json.value("mean", std::vector<double>{}), json.value("std", std::vector<double>{})};
    check<Error>(*settings, "");
  });
  return settings;
}

Settings combine(const PreprocessOptions& options, const Signature& model, const Shape& size) {
  Settings flags{{}, options.crop, options.interpolation, options.mean, options.std};
  if (options.resize) flags.resize = {*options.resize};
  check<UsageError>(flags, "--");
  if (!options.preset.empty() && options.preset != "imagenet") {
    fail<UsageError>("--preprocess takes 'imagenet', found '{}'", options.preset);
  }
  const std::optional<Settings> base = options.preset.empty()
                                           ? recorded_settings(model)
                                           : imagenet_settings(flags.crop.empty() ? size : flags.crop);
  if (model.inputs.front().type.dtype == DType::uint8) {
    const std::string& name = model.inputs.front().name;
    if (!flags.mean.empty() || !flags.std.empty()) {
      fail<UsageError>("input '{}' takes uint8 pixels as they are, so --mean and --std do not apply", name);
    }
    if (!base && flags.resize.empty() && flags.crop.empty()) {
      fail(
          "the model does not record how images are sized for input '{}': pass --preprocess imagenet, or "
          "--resize and --crop",
          name);
    }
  }
  Settings settings = base.value_or(Settings{.cover = true});
  const auto override = [](auto& setting, const auto& flag) {
    if (!flag.empty()) setting = flag;
  };
  if (settings.crop.empty() && (!base || options.resize)) settings.crop = size;
  override(settings.resize, flags.resize);
  override(settings.crop, flags.crop);
  override(settings.interpolation, flags.interpolation);
  override(settings.mean, flags.mean);
  override(settings.std, flags.std);
  return settings;
}

void choose_geometry(const Settings& settings, Preprocess& preprocess) {
  using enum Preprocess::Fit;
  if (!settings.crop.empty()) preprocess.crop = {settings.crop.front(), settings.crop.back()};
  if (!settings.resize.empty()) {
    preprocess.fit = settings.resize.size() == 1 ? shorter_side : exact;
    preprocess.size = {settings.resize.front(), settings.resize.back()};
  } else if (preprocess.crop && settings.cover) {
    preprocess.fit = cover;
    preprocess.size = *preprocess.crop;
  }
  if (settings.interpolation == "bicubic") preprocess.interpolation = Interpolation::bicubic;
  if (settings.interpolation == "nearest") preprocess.interpolation = Interpolation::nearest;
}

void choose_normalization(const Settings& settings, const Port& input, Preprocess& preprocess) {
  if (settings.mean.empty() || settings.std.empty()) {
    fail(
        "the model does not record how images are prepared for input '{}': pass --preprocess imagenet, or "
        "both --mean and --std (with --resize, --crop and --interpolation as needed)",
        input.name);
  }
  for (const auto& [name, values] : {std::pair{"mean", &settings.mean}, {"std", &settings.std}}) {
    if (values->size() != preprocess.channels && std::ranges::min(*values) != std::ranges::max(*values)) {
      fail("the {0} has {1} values, but input '{2}' has {3} channel{4}: pass --{0} with {3}", name,
           values->size(), input.name, preprocess.channels, preprocess.channels == 1 ? "" : "s");
    }
  }
  for (size_t channel = 0; channel < preprocess.channels; ++channel) {
    const double std = settings.std[channel % settings.std.size()];
    preprocess.scale[channel] = static_cast<float>(1 / (255 * std));
    preprocess.offset[channel] = static_cast<float>(-settings.mean[channel % settings.mean.size()] / std);
  }
}

}  // namespace

Preprocess choose_preprocess(const PreprocessOptions& options, const Signature& model) {
  const Port& input = image_input(model);
  Preprocess preprocess;
  choose_layout(input, preprocess);
  const Settings settings = combine(options, model, input_size(input, preprocess.channels_last));
  choose_geometry(settings, preprocess);
  if (input.type.dtype != DType::uint8) choose_normalization(settings, input, preprocess);
  return preprocess;
}

}  // namespace planish
