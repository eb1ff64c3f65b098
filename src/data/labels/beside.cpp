#include "data/labels/beside.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "data/classes.h"
#include "data/text.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr auto image_folders = std::to_array<std::string_view>({"images", "imgs", "img_dir", "JPEGImages"});
constexpr auto mask_folders =
    std::to_array<std::string_view>({"masks", "annotations", "labels", "ann_dir", "SegmentationClass"});

bool is_there(const Path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

// Where the labels of the images in one folder may be.
struct Places {
  std::vector<Path> boxes;
  std::vector<Path> masks;
};

// As Ultralytics does, this swaps the last "images" in the path for the name of a folder of labels.
Places places_for(const Path& folder) {
  Places places;
  const Path whole = fs::absolute(folder / ".").lexically_normal();
  for (Path above = whole.parent_path(); above.has_relative_path(); above = above.parent_path()) {
    if (std::ranges::count(image_folders, above.filename().string()) == 0) continue;
    for (const std::string_view name : mask_folders) {
      const Path place = (above.parent_path() / name / whole.lexically_relative(above)).lexically_normal();
      if (!is_there(place)) continue;
      places.masks.push_back(place);
      if (name == "labels") places.boxes.push_back(place);
    }
    break;
  }
  // LabelImg writes this, and the labels, among the images.
  if (is_there(whole / "classes.txt")) places.boxes.push_back(whole);
  return places;
}

class Finder {
 public:
  /// Empty if the image has no such file.
  Path find(const Path& image, LabelKind kind) {
    const auto [entry, is_new] =
        by_folder_.try_emplace(image.parent_path().empty() ? "." : image.parent_path());
    if (is_new) entry->second = places_for(entry->first);
    const bool boxes = kind == LabelKind::boxes;
    for (const Path& place : boxes ? entry->second.boxes : entry->second.masks) {
      for (const char* ending : boxes ? std::array{".txt", ".TXT"} : std::array{".png", "_mask.png"}) {
        Path file = place / (image.stem().string() + ending);
        if (is_there(file)) return file;
      }
    }
    return {};
  }

 private:
  std::map<Path, Places> by_folder_;
};

std::vector<double> read_numbers(std::string_view line, const std::string& place) {
  std::vector<double> numbers;
  for (; !line.empty(); line = trim(line)) {
    const std::string_view word = line.substr(0, line.find_first_of(" \t"));
    const auto [end, error] = std::from_chars(word.begin(), word.end(), numbers.emplace_back());
    if (error != std::errc() || end != word.end() || !std::isfinite(numbers.back()))
      fail("{} has '{}', which is not a number with a decimal point", place, word);
    line.remove_prefix(word.size());
  }
  return numbers;
}

// "class x y width height", or a class and the corners of an outline; all in fractions of the image.
Object read_object(std::string_view line, const std::string& place, const Classes& classes) {
  const std::vector<double> numbers = read_numbers(line, place);
  if (numbers.size() < 5 || numbers.size() % 2 == 0) {
    fail("{} has {} numbers: expected a class and a box (x, y, width, height), or a class and an outline",
         place, numbers.size());
  }
  if (numbers[0] != std::floor(numbers[0]) || std::abs(numbers[0]) > 1e9)
    fail("{} starts with {}, which is not a class index", place, numbers[0]);
  Object object{{1, 1, 0, 0}, static_cast<int64_t>(numbers[0])};
  classes.check_index(object.label, fmt::format("class {} in {}", object.label, place));
  for (const double value : std::span(numbers).subspan(1)) {
    if (value < -0.05 || value > 1.05)
      fail("{} has {}, but YOLO's coordinates are fractions of the image, from 0 to 1", place, value);
  }
  Box& box = object.box;
  if (numbers.size() == 5) {
    box = {numbers[1] - numbers[3] / 2, numbers[2] - numbers[4] / 2, numbers[1] + numbers[3] / 2,
           numbers[2] + numbers[4] / 2};
    return object;
  }
  for (size_t index = 1; index < numbers.size(); index += 2) {
    const auto [x, y] = std::pair(numbers[index], numbers[index + 1]);
    box = {std::min(box.left, x), std::min(box.top, y), std::max(box.right, x), std::max(box.bottom, y)};
  }
  return object;
}

std::vector<Object> read_objects(const Path& file, const Classes& classes) {
  const std::string text = read_text(file);
  std::vector<Object> objects;
  size_t number = 1;
  for (std::string_view rest = text; !rest.empty(); ++number) {
    const std::string_view line = trim(take_line(rest));
    if (line.empty() || line.starts_with('#')) continue;
    objects.push_back(read_object(line, fmt::format("line {} of '{}'", number, file.string()), classes));
  }
  return objects;
}

// Masks that ignore all but one class would make no sense, so theirs is the white of a drawing.
bool are_black_and_white(const std::vector<ImageTruth>& images) {
  return std::ranges::all_of(images, [](const ImageTruth& image) {
    const Tensor mask = read_mask(image.file);
    return std::ranges::all_of(mask.values<uint16_t>(),
                               [](uint16_t value) { return value == 0 || value == 255; });
  });
}

}  // namespace

LabelKind label_kind_beside(const std::vector<Path>& images) {
  Finder finder;
  for (const Path& image : images) {
    for (const LabelKind kind : {LabelKind::boxes, LabelKind::masks}) {
      if (!finder.find(image, kind).empty()) return kind;
    }
  }
  return LabelKind::none;
}

bool is_mask_file(const Path& relative, const Path& root) {
  Path folder = root;
  for (const Path& part : relative.parent_path()) {
    const bool named = std::ranges::count(mask_folders, part.string()) > 0 || part == "SegmentationObject";
    if (named && std::ranges::any_of(image_folders, [&](auto name) { return is_there(folder / name); }))
      return true;
    folder /= part;
  }
  return false;
}

Truth truth_beside(const std::vector<Path>& images, const std::vector<size_t>& drawn,
                   const DataOptions& options, const Signature& model) {
  Truth truth{.kind = label_kind_beside(images), .relative_boxes = true};
  if (truth.kind == LabelKind::none) return truth;
  Finder finder;
  for (const size_t index : drawn) {
    truth.images.push_back({finder.find(images[index], truth.kind)});
    if (truth.kind == LabelKind::masks && truth.images.back().file.empty()) {
      fail("'{}' has no mask, while other images have one: add it, or pass a list of the images that do",
           images[index].string());
    }
  }
  if (truth.kind == LabelKind::masks) {
    truth.binary_masks = are_black_and_white(truth.images);
    return truth;
  }
  const Classes classes(model, options.classes, Classes::Of::parts);
  parallel_for(truth.images.size(), [&](size_t index, size_t) {
    ImageTruth& image = truth.images[index];
    if (!image.file.empty()) image.objects = read_objects(image.file, classes);
  });
  return truth;
}

}  // namespace planish
