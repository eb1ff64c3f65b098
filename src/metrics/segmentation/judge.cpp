#include <cmath>
#include <numeric>

#include "base/error.h"
#include "metrics/intervals.h"
#include "metrics/judges.h"
#include "metrics/segmentation/class_map.h"

namespace planish {
namespace {

// Pixels of one class, in a mask that is taken for true and in one that is judged.
struct Areas {
  double wanted = 0;
  double found = 0;
  double shared = 0;
  double expected_misses = 0;  // The pixels that a build is expected to get wrong beyond the reference's.
};

using Confusion = std::vector<Areas>;

Areas& of_class(Confusion& confusion, size_t label) {
  if (label >= confusion.size()) confusion.resize(label + 1);
  return confusion[label];
}

void count_pixel(Confusion& confusion, uint16_t wanted, uint16_t found) {
  of_class(confusion, found).found += 1;
  of_class(confusion, wanted).wanted += 1;
  confusion[wanted].shared += wanted == found ? 1 : 0;
}

double mean_iou(const Confusion& confusion) {
  double sum = 0;
  double classes = 0;
  for (const Areas& areas : confusion) {
    if (areas.wanted + areas.found == 0) continue;
    sum += areas.shared / (areas.wanted + areas.found - areas.shared);
    classes += 1;
  }
  return classes > 0 ? 100 * sum / classes : 0;
}

double all_pixels(const Confusion& confusion, double Areas::* part = &Areas::wanted) {
  double sum = 0;
  for (const Areas& areas : confusion) sum += areas.*part;
  return sum;
}

double classes_present(const Confusion& confusion) {
  return std::max(static_cast<double>(
                      std::ranges::count_if(confusion, [](const Areas& areas) { return areas.wanted > 0; })),
                  1.0);
}

double expected_drop(const Confusion& confusion) {
  // A class of a few stray pixels must not decide.
  const double least_area = std::max(all_pixels(confusion) / 2000, 1.0);
  double sum = 0;
  for (const Areas& areas : confusion)
    sum += std::min(areas.expected_misses / std::max(areas.wanted, least_area), 1.0);
  return 100 * sum / classes_present(confusion);
}

struct Sample {
  Confusion found;  // These two against the labels.
  Confusion reference;
  Confusion between;  // The build against the reference.
  double loss = 0;
};

// Without scores, a change is taken for a near thing where the new class is next to the pixel anyway.
double cost_by_neighbours(const ClassMap& reference, int64_t pixel, uint16_t label) {
  const int64_t width = reference.width();
  for (int64_t y = std::max<int64_t>(pixel / width - 1, 0);
       y < std::min(pixel / width + 2, reference.height()); ++y) {
    for (int64_t x = std::max<int64_t>(pixel % width - 1, 0); x < std::min(pixel % width + 2, width); ++x) {
      if (reference.best()[y * width + x] == label) return 0.1;
    }
  }
  return 0.5;
}

void compare(Sample& sample, const ClassMap& reference, const ClassMap& build) {
  constexpr double temperatures_in_mean_margin = 4;
  const int64_t pixels = std::ssize(reference.best());
  const bool scored = reference.classes() > 0;
  const auto margin = [&](const ClassMap& map, int64_t pixel, int64_t rival) -> double {
    return map.logit(pixel, reference.best()[pixel]) - map.logit(pixel, rival);
  };
  double margins = 0;
  for (int64_t pixel = 0; pixel < pixels && scored; ++pixel) {
    const double wanted = margin(reference, pixel, reference.second()[pixel]);
    const double error = margin(build, pixel, reference.second()[pixel]) - wanted;
    margins += wanted;
    sample.loss += error * error;
  }
  const double temperature =
      std::max(margins / static_cast<double>(pixels) / temperatures_in_mean_margin, 1e-12);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const uint16_t wanted = reference.best()[pixel];
    const uint16_t found = build.best()[pixel];
    count_pixel(sample.between, wanted, found);
    if (wanted == found) continue;
    // How much likelier the reference's class is than the build's.
    const double cost = scored ? std::tanh(margin(reference, pixel, found) / temperature / 2)
                               : cost_by_neighbours(reference, pixel, found);
    sample.between[wanted].expected_misses += cost;
    sample.between[found].expected_misses += cost;
    if (!scored) sample.loss += cost;
  }
  sample.loss /= static_cast<double>(pixels);
}

class MaskJudge : public Judge {
 public:
  MaskJudge(const Dataset& data, const SegmenterLayout& layout) : data_(data), layout_(layout) {}

  void add(size_t feed, const Outputs& found, const Outputs* reference) override {
    const Tensor& output = found[layout_.output];
    if (reference && (*reference)[layout_.output].shape() != output.shape()) {
      fail("the map for '{}' has shape {}, and the reference's {}", data_.describe(feed),
           to_string(output.shape()), to_string((*reference)[layout_.output].shape()));
    }
    const std::vector<Annotation> annotations = data_.annotations(feed);
    std::vector<Sample> samples(data_.sample_count(feed));
    for (int64_t image = 0; image < std::ssize(samples); ++image) {
      const ClassMap built(layout_, output, image);
      if (!annotations.empty()) samples[image].found = against_labels(built, annotations[image], feed);
      if (!reference) continue;
      const ClassMap wanted(layout_, (*reference)[layout_.output], image);
      if (!annotations.empty()) samples[image].reference = against_labels(wanted, annotations[image], feed);
      compare(samples[image], wanted, built);
    }
    samples_.put(feed, std::move(samples));
  }

  void assess(Assessment& assessment) const override {
    const std::vector<Sample> samples = samples_.all();
    const std::vector<double> once(samples.size(), 1);
    const auto total = [&](Confusion Sample::* part, std::span<const double> weights) {
      Confusion sum;
      for (size_t index = 0; index < samples.size(); ++index) {
        for (size_t label = 0; const Areas& areas : samples[index].*part) {
          Areas& into = of_class(sum, label++);
          for (const auto field : {&Areas::wanted, &Areas::found, &Areas::shared, &Areas::expected_misses})
            into.*field += weights[index] * areas.*field;
        }
      }
      return sum;
    };
    const bool labelled = all_pixels(total(&Sample::found, once)) > 0;
    if (labelled) assessment.score = mean_iou(total(&Sample::found, once));
    const Confusion between = total(&Sample::between, once);
    if (between.empty()) return;
    assessment.loss = 0;
    for (const Sample& sample : samples) assessment.loss += sample.loss / static_cast<double>(samples.size());
    assessment.figures["pixel_agreement"] = 100 * all_pixels(between, &Areas::shared) / all_pixels(between);
    assessment.figures["mask_iou"] = mean_iou(between);
    assessment.estimated_drop = within_points(bootstrap(samples.size(), [&](std::span<const double> weights) {
      return expected_drop(total(&Sample::between, weights));
    }));
    if (!labelled) return;

    const Confusion reference = total(&Sample::reference, once);
    assessment.reference_score = mean_iou(reference);
    assessment.drop = bootstrap(samples.size(), [&](std::span<const double> weights) {
      return mean_iou(total(&Sample::reference, weights)) - mean_iou(total(&Sample::found, weights));
    });
    assessment.estimated_drop = larger(assessment.estimated_drop, discounted(*assessment.drop));
    constexpr size_t enough_images = 8;
    const double commonest = std::ranges::max(reference, {}, &Areas::wanted).wanted;
    const double guessing = 100 * commonest / all_pixels(reference) / classes_present(reference);
    if (samples.size() < enough_images || classes_present(reference) < 2 ||
        *assessment.reference_score > guessing + 2)
      return;
    assessment.implausible = fmt::format(
        "the float model's mIoU is only {:.1f} on {} images, where always naming the commonest class gets "
        "{:.1f}, so the "
        "masks or the preprocessing are wrong: check that the masks count the classes as the model does",
        *assessment.reference_score, samples.size(), guessing);
  }

 private:
  Confusion against_labels(const ClassMap& map, const Annotation& annotation, size_t feed) const {
    const std::vector<uint16_t> found = map.in_image(annotation.frame);
    Confusion confusion;
    for (size_t pixel = 0; const uint16_t label : annotation.mask.values<uint16_t>()) {
      const uint16_t chosen = found[pixel++];
      if (label == Annotation::ignored || chosen == ClassMap::unseen) continue;
      if (map.classes() > 0 && label >= map.classes()) {
        fail("the mask of '{}' holds {}, and the model has {} classes; 255 marks pixels to ignore",
             data_.describe(feed), label, map.classes());
      }
      count_pixel(confusion, label, chosen);
    }
    return confusion;
  }

  const Dataset& data_;
  SegmenterLayout layout_;
  Records<Sample> samples_;
};

}  // namespace

MakeJudge judge_masks(const std::string& layout, bool required, const Signature& model, const Dataset& data,
                      const Outputs& sample) {
  if (!layout.empty() && layout != "nchw" && layout != "nhwc")
    fail<UsageError>("a segmenter's layout '{}' is not one of: nchw, nhwc", layout);
  const auto is_map = [](const Tensor& output) {
    return is_numeric(output.dtype()) && (output.rank() == 3 || output.rank() == 4) && output.size() > 0;
  };
  const size_t index = std::ranges::find_if(sample, is_map) - sample.begin();
  if (index == sample.size()) {
    if (required) fail("mIoU needs an output with scores or a class for each pixel, and the model has none");
    return nullptr;
  }
  const Tensor& output = sample[index];
  const Shape& shape = output.shape();
  const int64_t listed = data.listed_classes();
  SegmenterLayout found{index, image_channel_axis(model) == 3, !is_float(output.dtype())};
  // Exports often turn the input round and leave the output as it was.
  if (shape.size() == 4 && (shape[1] == listed) != (shape[3] == listed))
    found.channels_last = shape[3] == listed;
  if (!layout.empty()) found.channels_last = layout == "nhwc";
  const int64_t channels = shape.size() == 3 ? 1 : shape[found.channels_last ? 3 : 1];
  const bool has_extent = output.size() / shape[0] / channels >= 64;
  // Pictures and depth maps have the same shapes, so only class ids or a list of classes mark a segmenter.
  const bool marked = found.holds_classes ? channels == 1 && bit_width(output.dtype()) >= 32
                                          : channels == listed && listed > 1;
  if (!required && !(marked && has_extent && image_channel_axis(model) && sample.size() == 1)) return nullptr;
  if (found.holds_classes && channels > 1) {
    fail("output '{}' has {} channels of {}: mIoU needs float scores, or one channel of classes",
         model.outputs[index].name, channels, to_string(output.dtype()));
  }
  const Tensor floats = output.cast(DType::float32);
  const auto values = floats.values<float>();
  found.holds_classes =
      found.holds_classes ||
      (channels == 1 && std::ranges::all_of(values, [](float value) { return value == std::floor(value); }));
  found.probabilities =
      std::ranges::all_of(values, [](float value) { return value > -1e-3F && value < 1.001F; });
  return [found](const Dataset& samples) { return std::make_unique<MaskJudge>(samples, found); };
}

}  // namespace planish
