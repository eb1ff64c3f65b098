#include "metrics/detection/layout.h"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "base/error.h"
#include "data/text.h"

namespace planish {
namespace {

using Order = DetectorLayout::Order;
using Activation = DetectorLayout::Activation;

constexpr auto layout_names = std::to_array<std::string_view>(
    {"yolov5", "yolov8", "rows", "indexed-rows", "separate", "detr", "detr-sigmoid"});
constexpr auto order_names = std::to_array<std::string_view>({"xyxy", "yxyx", "cxcywh", "xywh"});

struct Request {
  std::string name;
  std::optional<Order> order;
  std::optional<bool> normalized;
};

Request parse_request(std::string_view text) {
  Request request;
  for (const std::string& word : take_row(text, ',')) {
    if (const auto* order = std::ranges::find(order_names, word); order != order_names.end()) {
      request.order = static_cast<Order>(order - order_names.begin());
    } else if (word == "pixels" || word == "normalized") {
      request.normalized = word == "normalized";
    } else if (std::ranges::count(layout_names, word) > 0) {
      request.name = word;
    } else if (!word.empty()) {
      fail<UsageError>("a detector's layout '{}' is not one of: {}; {}; pixels, normalized", word,
                       fmt::join(layout_names, ", "), fmt::join(order_names, ", "));
    }
  }
  return request;
}

template <typename Test>
bool all_in(const Rows& rows, int64_t first, int64_t last, const Test& test) {
  for (int64_t column = first; column <= last; ++column) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      if (!test(rows.at(row, column))) return false;
    }
  }
  return true;
}

// The runtime's sigmoid is an approximation that strays a little.
bool is_score(float value) { return value > -1e-3F && value < 1.001F; }
bool is_whole(float value) { return value == std::floor(value); }
bool is_size(float value) { return value >= 0; }
bool is_fraction(float value) { return std::abs(value) <= 2; }

double mean_of_best(const Rows& rows, int64_t first, int64_t last) {
  double sum = 0;
  for (int64_t row = 0; row < rows.count(); ++row) {
    float best = -INFINITY;
    for (int64_t column = first; column <= last; ++column) best = std::max(best, rows.at(row, column));
    sum += best;
  }
  return sum / static_cast<double>(rows.count());
}

bool are_corners(const Rows& rows, int64_t first) {
  int64_t inverted = 0;
  for (int64_t row = 0; row < rows.count(); ++row)
    inverted +=
        rows.at(row, first + 2) < rows.at(row, first) || rows.at(row, first + 3) < rows.at(row, first + 1);
  return inverted * 10 <= rows.count();
}

class Recognizer {
 public:
  Recognizer(std::string name, const Signature& model, const Outputs& sample, int64_t classes)
      : name_(std::move(name)), model_(model), sample_(sample), classes_(classes) {}

  std::optional<DetectorLayout> recognize() const {
    if (auto layout = in_several_outputs()) return layout;
    const Tensor& output = sample_.front();
    if (!is_float(output.dtype()) || output.rank() < 2 || output.rank() > 3) return std::nullopt;
    if (auto layout = finished_rows(output)) return layout;
    return output.rank() == 3 ? raw_head(output) : std::nullopt;
  }

 private:
  // A layout that the user names is held to its shapes only.
  bool fits(std::string_view name, bool by_values) const { return name_.empty() ? by_values : name_ == name; }

  std::optional<DetectorLayout> finished_rows(const Tensor& output) const {
    const bool batched = output.rank() == 3;
    const Rows rows(output, batched, false);
    const auto& declared = model_.outputs.front().type.dims;
    // A classifier's rows are as many as its samples, and a dimension of their own shows that these are not.
    const bool own_rows = batched || (declared && !declared->empty() && !declared->front().is_fixed() &&
                                      std::ranges::none_of(model_.inputs, [&](const Port& input) {
                                        return input.type.dims && !input.type.dims->empty() &&
                                               input.type.dims->front().same_as(declared->front());
                                      }));
    if (rows.width() == 6 && fits("rows", own_rows && are_corners(rows, 0) && all_in(rows, 4, 4, is_score) &&
                                              all_in(rows, 5, 5, is_whole))) {
      return DetectorLayout{.scores = {0, 4}, .labels = {{0, 5}}, .batched = batched};
    }
    if (rows.width() == 7 && !batched &&
        fits("indexed-rows", own_rows && all_in(rows, 0, 0, is_whole) && all_in(rows, 5, 5, is_whole) &&
                                 all_in(rows, 6, 6, is_score))) {
      return DetectorLayout{
          .boxes = {0, 1}, .scores = {0, 6}, .labels = {{0, 5}}, .batch_index = {{0, 0}}, .batched = false};
    }
    return std::nullopt;
  }

  std::optional<DetectorLayout> raw_head(const Tensor& output) const {
    const Shape& shape = output.shape();
    const bool transposed = shape[1] < shape[2];
    const Rows rows(output, true, transposed);
    const int64_t last = rows.width() - 1;
    if (last < 4) return std::nullopt;
    const bool plausible = all_in(rows, 2, 3, is_size) && all_in(rows, 4, last, is_score) &&
                           !(all_in(rows, 0, 3, is_score) && classes_ == 0) && classes_ != rows.width();
    DetectorLayout layout{.order = Order::cxcywh,
                          .scores = {0, 4},
                          .classes = last - 3,
                          .boxes_transposed = transposed,
                          .scores_transposed = transposed,
                          .needs_nms = true};
    // Where there is no object, only a class score that is multiplied by objectness may be high.
    constexpr double high = 0.1;
    const bool v5 =
        last > 4 && (classes_ > 0 ? classes_ == last - 4 : !transposed && mean_of_best(rows, 5, last) > high);
    const bool v8 = classes_ > 0 ? classes_ == last - 3 : transposed;
    if (fits("yolov8", plausible && v8)) return layout;
    if (last == 4 || !fits("yolov5", plausible && v5)) return std::nullopt;
    layout.objectness = {0, 4};
    layout.scores.first = 5;
    layout.classes = last - 4;
    return layout;
  }

  // The only output that passes, or else the only one of those with one of the words in its name.
  template <typename Test>
  std::optional<size_t> find_output(std::initializer_list<std::string_view> words, const Test& test) const {
    std::vector<size_t> found;
    for (size_t index = 0; index < sample_.size(); ++index) {
      if (is_numeric(sample_[index].dtype()) && test(index, sample_[index])) found.push_back(index);
    }
    if (found.size() > 1) {
      std::erase_if(found, [&](size_t index) {
        const std::string name = fold_name(model_.outputs[index].name);
        return std::ranges::none_of(words, [&](auto word) { return name.find(word) != std::string::npos; });
      });
    }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
  }

  std::optional<DetectorLayout> in_several_outputs() const {
    if (sample_.size() < 2) return std::nullopt;
    const auto boxes = find_output({"box", "dets"}, [&](size_t index, const Tensor& output) {
      const auto& dims = model_.outputs[index].type.dims;
      const bool varies = dims && !dims->empty() && output.rank() == 2 && !dims->back().is_fixed();
      return is_float(output.dtype()) && (output.rank() == 2 || output.rank() == 3) && !varies &&
             (output.shape().back() == 4 || output.shape().back() == 5);
    });
    if (!boxes) return std::nullopt;
    auto layout = listed(*boxes);
    return layout ? layout : scored_by_class(*boxes);
  }

  // After NMS: boxes, scores and labels, and perhaps a count.
  std::optional<DetectorLayout> listed(size_t boxes) const {
    const Shape& shape = sample_[boxes].shape();
    const Shape each(shape.begin(), shape.end() - 1);
    const bool batched = shape.size() == 3;
    const auto labels = find_output({"label", "class"}, [&](size_t, const Tensor& output) {
      return output.shape() == each && all_in(Rows(output, batched, false), 0, 0, is_whole);
    });
    const auto scores =
        shape.back() == 5 ? boxes : find_output({"score", "conf"}, [&](size_t index, const Tensor& output) {
          return index != labels && is_float(output.dtype()) && output.shape() == each &&
                 all_in(Rows(output, batched, false), 0, 0, is_score);
        });
    if (!labels || !scores || !fits("separate", true)) return std::nullopt;
    const auto count = find_output({"num", "count"}, [&](size_t index, const Tensor& output) {
      return index != labels && index != scores && output.rank() <= 2 &&
             output.size() == (batched ? shape[0] : 1);
    });
    return DetectorLayout{.boxes = {boxes},
                          .scores = {*scores, scores == boxes ? 4 : 0},
                          .labels = {{*labels}},
                          .count = count,
                          .batched = batched};
  }

  // Boxes, and a score or a logit for each class.
  std::optional<DetectorLayout> scored_by_class(size_t boxes) const {
    const Shape& shape = sample_[boxes].shape();
    if (shape.size() != 3 || shape[2] != 4 || shape[1] == 0) return std::nullopt;
    const auto scores =
        find_output({"logit", "score", "class", "conf"}, [&](size_t index, const Tensor& output) {
          return index != boxes && is_float(output.dtype()) && output.rank() == 3 && output.size() > 0 &&
                 (output.shape()[1] == shape[1] || output.shape()[2] == shape[1]);
        });
    if (!scores) return std::nullopt;
    const bool transposed = sample_[*scores].shape()[1] != shape[1];
    const Rows rows(sample_[*scores], true, transposed);
    const Rows places(sample_[boxes], true, false);
    const int64_t last = rows.width() - 1;
    DetectorLayout layout{
        .boxes = {boxes}, .scores = {*scores}, .classes = rows.width(), .scores_transposed = transposed};
    const bool probabilities = all_in(rows, 0, last, is_score);
    // Rows that sum to one have a class for the background, and nothing says which it is.
    double first_row = 0;
    for (int64_t column = 0; column <= last; ++column) first_row += rows.at(0, column);
    if (fits("separate", probabilities && are_corners(places, 0) && std::abs(first_row - 1) > 1e-3)) {
      layout.needs_nms = true;
      return layout;
    }
    layout.order = Order::cxcywh;
    const bool queries = !probabilities && all_in(places, 0, 3, is_score);
    const double no_object = mean_of_best(rows, last, last);
    bool last_leads = last > 0 && no_object > 0;
    for (int64_t column = 0; column < last && last_leads; ++column)
      last_leads = mean_of_best(rows, column, column) < no_object;
    if (last > 0 && fits("detr", queries && (last_leads || classes_ == last))) {
      layout.activation = Activation::softmax;
      layout.classes = last;
      return layout;
    }
    layout.activation = Activation::sigmoid;
    return fits("detr-sigmoid", queries && mean_of_best(rows, 0, last) < 0) ? std::optional(layout)
                                                                            : std::nullopt;
  }

  std::string name_;
  const Signature& model_;
  const Outputs& sample_;
  int64_t classes_;
};

}  // namespace

Rows::Rows(const Tensor& output, bool batched, bool transposed, int64_t image) : transposed_(transposed) {
  const Shape& shape = output.shape();
  const size_t first = batched ? 1 : 0;
  if (shape.size() <= first || shape.size() > first + 2 || (batched && image >= shape[0]))
    fail("an output of shape {} does not hold a row for each box of image {}", to_string(shape), image);
  tensor_ = (batched ? output.rows(image, 1) : output).cast(DType::float32);
  values_ = tensor_.values<float>();
  count_ = shape[first];
  if (shape.size() == first + 2) width_ = shape.back();
  if (transposed) std::swap(count_, width_);
}

DetectorLayout find_layout(const std::string& text, const Signature& model, const Outputs& sample,
                           int64_t listed_classes, bool labelled) {
  const Request request = parse_request(text);
  std::optional<DetectorLayout> layout = Recognizer(request.name, model, sample, listed_classes).recognize();
  if (!layout) {
    std::vector<std::string> outputs;
    outputs.reserve(sample.size());
    for (size_t index = 0; index < sample.size(); ++index)
      outputs.push_back(fmt::format("'{}' {}", model.outputs[index].name, to_string(sample[index].shape())));
    if (!request.name.empty())
      fail("the outputs {} do not fit the layout {}", fmt::join(outputs, ", "), request.name);
    fail(
        "cannot tell how the outputs {} hold boxes and scores: pass --layout with one of {}; or --metric "
        "distance",
        fmt::join(outputs, ", "), fmt::join(layout_names, ", "));
  }
  const Rows boxes(sample[layout->boxes.output], layout->batched, layout->boxes_transposed);
  const int64_t first = layout->boxes.first;
  const bool blank = all_in(boxes, first, first + 3, [](float value) { return value == 0 || value == -1; });
  layout->normalized = request.normalized.value_or(!blank && all_in(boxes, first, first + 3, is_fraction));
  if (!request.order && layout->order == Order::xyxy) {
    if (!are_corners(boxes, first))
      fail("the boxes in '{}' are not corners: pass --layout cxcywh or xywh",
           model.outputs[layout->boxes.output].name);
    if (labelled && layout->normalized && layout->scores.output != layout->boxes.output) {
      fail("the boxes in '{}' may have x first, or y as in TensorFlow: pass --layout xyxy or yxyx",
           model.outputs[layout->boxes.output].name);
    }
  }
  layout->order = request.order.value_or(layout->order);
  return *layout;
}

bool covers(const DetectorLayout& layout, size_t outputs) {
  const size_t boxes = layout.boxes.output;
  return std::set{boxes, layout.scores.output, layout.labels.value_or(layout.boxes).output,
                  layout.count.value_or(boxes)}
             .size() == outputs;
}

}  // namespace planish
