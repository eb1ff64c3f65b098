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
constexpr int64_t letterbox_grey = 114;

// The settings as flags and metadata spell them. Empty means not given.
struct Settings {
  std::vector<int64_t> resize;
  std::vector<int64_t> crop;
  std::string interpolation;
  std::vector<double> mean;
  std::vector<double> std;
  std::string fit;
  std::optional<int64_t> pad;
  std::optional<bool> bgr;
  std::optional<int64_t> pixel_range;
  int64_t longest_side = 0;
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
  const std::string& fit = settings.fit;
  if (!fit.empty() && fit != "crop" && fit != "stretch" && fit != "letterbox" && fit != "letterbox-corner") {
    fail<Kind>("{}fit is crop, stretch, letterbox or letterbox-corner, found '{}'", flag_prefix, fit);
  }
  if (const int64_t pad = settings.pad.value_or(0); pad < 0 || pad > 255)
    fail<Kind>("{}pad is a grey level from 0 to 255, found {}", flag_prefix, pad);
  if (settings.longest_side < 0) fail<Kind>("max_size is negative");
  const int64_t white = settings.pixel_range.value_or(1);
  if (white != 1 && white != 255) fail<Kind>("the pixel range is 1 or 255, found {}", white);
  // Values for the other range would pass unnoticed and flatten every image.
  const auto top = static_cast<double>(white);
  if (!std::ranges::all_of(settings.mean, [&](double mean) { return std::abs(mean) <= top; })) {
    fail<Kind>("{}mean is for pixels scaled to [0, {}], found {}{}", flag_prefix, white,
               fmt::join(settings.mean, ", "),
               white == 1 ? ": divide it and the std by 255, or pass --pixel-range 255" : "");
  }
  const double least_std = white == 1 ? 1e-6 : 1;
  if (!std::ranges::all_of(settings.std, [&](double std) { return std >= least_std && std <= 10 * top; })) {
    fail<Kind>("{}std is for pixels scaled to [0, {}], so {} and at most {}, found {}", flag_prefix, white,
               white == 1 ? "above 0" : "at least 1", 10 * white, fmt::join(settings.std, ", "));
  }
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

Settings preset_settings(const std::string& preset, std::vector<int64_t> crop) {
  if (preset == "yolo" || preset == "yolox") {
    if (crop.empty()) crop = {640};
    if (preset == "yolo") return {.crop = crop, .mean = {0}, .std = {1}, .fit = "letterbox"};
    return {.crop = crop, .fit = "letterbox-corner", .bgr = true, .pixel_range = 255};
  }
  if (preset != "imagenet")
    fail<UsageError>("--preprocess takes 'imagenet', 'yolo' or 'yolox', found '{}'", preset);
  if (crop.empty()) crop = {224};
  return {
      {std::ranges::max(crop) * 256 / 224}, crop, "bilinear", {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
}

std::optional<Settings> recorded_settings(const Signature& model) {
  std::optional<Settings> settings;
  read_metadata(model, "planish.preprocess", [&](const Json& json) {
    settings = {json.value("resize", Shape{}), json.value("crop", Shape{}), json.value("interpolation", ""),
                json.value("mean", std::vector<double>{}), json.value("std", std::vector<double>{})};
    settings->fit = json.value("fit", "");
    if (json.contains("pad")) settings->pad = json["pad"].get<int64_t>();
    settings->bgr = json.value("bgr", false);
    settings->pixel_range = json.value("pixel_range", int64_t{1});
    settings->longest_side = std::min(json.value("max_size", int64_t{0}), Image::max_side);
    check<Error>(*settings, "");
  });
  return settings;
}

Settings combine(const PreprocessOptions& options, const Signature& model, const Shape& size) {
  Settings flags{{},          options.crop, options.interpolation, options.mean,       options.std,
                 options.fit, options.pad,  options.bgr,           options.pixel_range};
  if (options.resize) flags.resize = {*options.resize};
  const std::optional<Settings> base =
      options.preset.empty() ? recorded_settings(model)
                             : preset_settings(options.preset, flags.crop.empty() ? size : flags.crop);
  if (base && !flags.pixel_range) flags.pixel_range = base->pixel_range;
  check<UsageError>(flags, "--");
  if (image_input(model).type.dtype == DType::uint8) {
    const std::string& name = image_input(model).name;
    if (!flags.mean.empty() || !flags.std.empty()) {
      fail<UsageError>("input '{}' takes uint8 pixels as they are, so --mean and --std do not apply", name);
    }
    if (!base && flags.resize.empty() && flags.crop.empty() && flags.fit.empty()) {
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
  if (flags.pixel_range.value_or(1) != settings.pixel_range.value_or(1)) settings.mean = settings.std = {};
  settings.pixel_range = flags.pixel_range;
  if (settings.pixel_range == 255 && settings.mean.empty()) settings.mean = {0};
  if (settings.pixel_range == 255 && settings.std.empty()) settings.std = {1};
  if (flags.pad) settings.pad = flags.pad;
  if (flags.bgr) settings.bgr = flags.bgr;
  override(settings.fit, flags.fit);
  override(settings.resize, flags.resize);
  override(settings.crop, flags.crop);
  override(settings.interpolation, flags.interpolation);
  override(settings.mean, flags.mean);
  override(settings.std, flags.std);
  if (flags.fit == "crop") settings.cover = true;
  if (settings.crop.empty() && !settings.fit.empty()) settings.crop = size;
  if (!settings.fit.empty() && settings.fit != "crop") {
    if (options.resize)
      fail<UsageError>("--resize does not apply to the fit '{}': give the size with --crop", settings.fit);
    if (settings.crop.empty())
      fail("the fit '{}' needs a size, which the model's input leaves free: pass --crop", settings.fit);
  }
  return settings;
}

void choose_geometry(const Settings& settings, Preprocess& preprocess) {
  using enum Preprocess::Fit;
  if (!settings.crop.empty()) preprocess.crop = {settings.crop.front(), settings.crop.back()};
  const bool boxed = settings.fit.starts_with("letterbox");
  preprocess.pad = settings.pad.value_or(boxed ? letterbox_grey : 0);
  if (boxed || settings.fit == "stretch") {
    preprocess.fit = !boxed ? exact : settings.fit == "letterbox" ? letterbox : corner;
    preprocess.size = *preprocess.crop;
  } else if (!settings.resize.empty()) {
    preprocess.longest_side = settings.longest_side;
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
    preprocess.scale[channel] =
        static_cast<float>(static_cast<double>(settings.pixel_range.value_or(1)) / (255 * std));
    preprocess.offset[channel] = static_cast<float>(-settings.mean[channel % settings.mean.size()] / std);
  }
}

}  // namespace

const Port& image_input(const Signature& model) {
  const auto is_mask = [](const Port& port) {
    return port.name == "pixel_mask" && is_numeric(port.type.dtype) && port.type.dims &&
           port.type.dims->size() == 3;
  };
  if (model.inputs.size() - std::ranges::count_if(model.inputs, is_mask) != 1) {
    fail("images can feed only a model with one input, and this one has {} ({}): use .npz files",
         model.inputs.size(), fmt::join(model.inputs | std::views::transform(&Port::name), ", "));
  }
  const Port& input = *std::ranges::find_if_not(model.inputs, is_mask);
  if (!is_float(input.type.dtype) && input.type.dtype != DType::uint8) {
    fail("images cannot feed input '{}': it takes {}, not floats or uint8", input.name,
         to_string(input.type.dtype));
  }
  if (!input.type.dims) fail("images cannot feed input '{}': it has no declared shape", input.name);
  return input;
}

Preprocess choose_preprocess(const PreprocessOptions& options, const Signature& model) {
  const Port& input = image_input(model);
  Preprocess preprocess;
  choose_layout(input, preprocess);
  const Settings settings = combine(options, model, input_size(input, preprocess.channels_last));
  choose_geometry(settings, preprocess);
  preprocess.bgr = settings.bgr.value_or(false);
  if (input.type.dtype != DType::uint8) choose_normalization(settings, input, preprocess);
  return preprocess;
}

}  // namespace planish
