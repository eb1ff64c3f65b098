#include "metrics/detection/decode.h"

#include <cmath>

#include "base/error.h"

namespace planish {
namespace {

using Order = DetectorLayout::Order;
using Activation = DetectorLayout::Activation;

// The settings that Ultralytics validates with.
constexpr float least_score = 0.001F;
constexpr double nms_iou = 0.7;
constexpr size_t most_candidates = 30'000;
constexpr size_t most_detections = 300;

Box to_box(Order order, double a, double b, double c, double d) {
  if (order == Order::yxyx) return {b, a, d, c};
  if (order == Order::cxcywh) return {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
  return order == Order::xywh ? Box{a, b, a + c, b + d} : Box{a, b, c, d};
}

void activate(Activation activation, std::span<float> values) {
  if (activation == Activation::sigmoid) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
  } else if (activation == Activation::softmax) {
    const float top = std::ranges::max(values);
    float sum = 0;
    for (float& value : values) sum += value = std::exp(value - top);
    for (float& value : values) value /= sum;
  }
}

}  // namespace

double intersection(const Box& a, const Box& b) {
  return Box{std::max(a.left, b.left), std::max(a.top, b.top), std::min(a.right, b.right),
             std::min(a.bottom, b.bottom)}
      .area();
}

double iou(const Box& a, const Box& b) {
  const double shared = intersection(a, b);
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

Proposals decode(const DetectorLayout& layout, const Outputs& outputs, int64_t image) {
  if (!layout.batched && !layout.batch_index && image > 0)
    fail("the detections have no batch axis, so the model must be given one image at a time");
  const Rows boxes(outputs[layout.boxes.output], layout.batched, layout.boxes_transposed, image);
  const Rows scores(outputs[layout.scores.output], layout.batched, layout.scores_transposed, image);
  const Rows labels =
      layout.labels ? Rows(outputs[layout.labels->output], layout.batched, false, image) : scores;
  Proposals proposals{.classes = layout.labels ? 1 : layout.classes};
  std::vector<float> values(proposals.classes + (layout.activation == Activation::softmax ? 1 : 0));
  const int64_t first = layout.boxes.first;
  if (boxes.width() < first + 4 || scores.width() < layout.scores.first + std::ssize(values) ||
      labels.width() <= layout.labels.value_or(layout.scores).first || scores.count() != boxes.count() ||
      labels.count() != boxes.count()) {
    fail("the detector's outputs have other shapes than the float model's first did");
  }
  int64_t count = boxes.count();
  if (layout.count) {
    const std::vector<int64_t> counts = outputs[*layout.count].to_int64s();
    if (image < std::ssize(counts)) count = std::min(count, counts[image]);
  }
  for (int64_t row = 0; row < count; ++row) {
    if (layout.batch_index && boxes.at(row, layout.batch_index->first) != static_cast<float>(image)) continue;
    const Box box = to_box(layout.order, boxes.at(row, first), boxes.at(row, first + 1),
                           boxes.at(row, first + 2), boxes.at(row, first + 3));
    const bool finite = std::isfinite(box.left + box.top + box.right + box.bottom);
    if (layout.labels) {
      const float label = labels.at(row, layout.labels->first);
      // Rows that only fill the output up have a label of -1.
      if (!(label >= 0 && label < 1e9F)) continue;
      proposals.labels.push_back(std::lround(label));
    }
    proposals.boxes.push_back(finite ? box : Box{});
    for (int64_t column = 0; column < std::ssize(values); ++column)
      values[column] = scores.at(row, layout.scores.first + column);
    activate(layout.activation, values);
    const float objectness = layout.objectness ? scores.at(row, layout.objectness->first) : 1;
    for (const float value : std::span(values).first(proposals.classes))
      proposals.scores.push_back(finite && std::isfinite(value * objectness) ? value * objectness : 0);
  }
  return proposals;
}

std::vector<Detection> detect(const DetectorLayout& layout, const Proposals& proposals) {
  std::vector<Detection> candidates;
  for (int64_t row = 0; row < std::ssize(proposals.boxes); ++row) {
    const auto scores = std::span(proposals.scores).subspan(row * proposals.classes, proposals.classes);
    const int64_t only =
        layout.activation == Activation::softmax ? std::ranges::max_element(scores) - scores.begin() : -1;
    for (int64_t label = 0; label < proposals.classes; ++label) {
      if (scores[label] <= least_score || (only >= 0 && label != only)) continue;
      candidates.push_back({proposals.boxes[row], scores[label],
                            proposals.labels.empty() ? label : proposals.labels[row], row});
    }
  }
  const auto rank = [](const Detection& found) { return std::tuple(-found.score, found.row, found.label); };
  if (candidates.size() > most_candidates) {
    std::ranges::nth_element(candidates, candidates.begin() + most_candidates, {}, rank);
    candidates.resize(most_candidates);
  }
  std::ranges::sort(candidates, {}, rank);
  std::vector<Detection> kept;
  for (const Detection& candidate : candidates) {
    const auto hides = [&](const Detection& better) {
      return better.label == candidate.label && iou(better.box, candidate.box) > nms_iou;
    };
    if (layout.needs_nms && std::ranges::any_of(kept, hides)) continue;
    kept.push_back(candidate);
    if (kept.size() == most_detections && !layout.labels) break;
  }
  return kept;
}

}  // namespace planish
