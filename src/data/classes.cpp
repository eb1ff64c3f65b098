#include "data/classes.h"

#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/metadata.h"
#include "data/text.h"

namespace planish {
namespace {

struct ClassList {
  std::vector<std::string> ids;  // Either may be empty.
  std::vector<std::string> names;
};

std::string unquoted(std::string_view text) { return take_row(text, '\n').front(); }

// Splits "n01440764 tench" or "0: tench" after its first word.
std::pair<std::string_view, std::string> split_first_word(std::string_view line) {
  constexpr std::string_view gaps = " \t,;:";
  const std::string_view word = line.substr(0, std::min(line.find_first_of(gaps), line.find("\u00a0")));
  return {word, unquoted(line.substr(std::min(line.find_first_not_of(gaps, word.size()), line.size())))};
}

bool is_synset_id(std::string_view word) {
  return word.size() == 9 && word.front() == 'n' && parse_whole_number(word.substr(1));
}

ClassList read_class_file(const Path& path) {
  const std::string text = read_text(path);
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) {
    std::string line = unquoted(take_line(rest));
    if (!line.empty()) lines.push_back(std::move(line));
  }
  if (lines.empty()) fail("'{}' lists no classes", path.string());
  bool numbered = true;
  for (int64_t index = 0; index < std::ssize(lines); ++index) {
    const auto [word, rest] = split_first_word(lines[index]);
    numbered = numbered && parse_whole_number(word) == index && !rest.empty();
  }
  ClassList list;
  for (std::string& line : lines) {
    if (numbered) line = split_first_word(line).second;
    const auto [word, rest] = split_first_word(line);
    list.ids.emplace_back(is_synset_id(word) ? word : "");
    list.names.push_back(is_synset_id(word) ? rest : line);
  }
  return list;
}

// Ultralytics exports its classes as Python prints a dict: {0: 'person', 1: 'bicycle'}.
std::vector<std::string> ultralytics_names(const Signature& model) {
  const auto entry = model.metadata.find("names");
  std::vector<std::string> names;
  for (std::string_view rest = entry == model.metadata.end() ? "" : std::string_view(entry->second);
       rest != "}";) {
    const std::string key = fmt::format("{}{}: ", names.empty() ? "{" : ", ", names.size());
    if (!rest.starts_with(key) || rest.size() == key.size()) return {};
    rest.remove_prefix(key.size());
    const size_t end = rest.find(rest.front(), 1);
    if (end == std::string_view::npos) return {};
    names.emplace_back(rest.substr(1, end - 1));
    rest.remove_prefix(end + 1);
  }
  return names;
}

ClassList recorded_classes(const Signature& model) {
  ClassList list;
  if (!model.metadata.contains("planish.classes")) list.names = ultralytics_names(model);
  read_metadata(model, "planish.classes", [&](const Json& json) {
    list = {json.value("ids", list.ids), json.value("names", list.names)};
    if (!list.ids.empty() && !list.names.empty() && list.ids.size() != list.names.size()) {
      fail("it has {} ids and {} names", list.ids.size(), list.names.size());
    }
  });
  return list;
}

// The axis of class scores in the first float output: a free one if it cannot be told, none if there is none.
std::optional<Dim> class_axis(const Signature& model) {
  const auto holds_boxes = [](const Port& port) {
    return fold_name(port.name).find("box") != std::string::npos;
  };
  if (std::ranges::any_of(model.outputs, holds_boxes)) return std::nullopt;
  const auto scores =
      std::ranges::find_if(model.outputs, [](const Port& port) { return is_float(port.type.dtype); });
  if (scores == model.outputs.end() || !scores->type.dims || scores->type.dims->size() < 2) return Dim{};
  Dims axes(scores->type.dims->begin() + 1, scores->type.dims->end());
  std::erase_if(axes, [](const Dim& dim) { return dim.size == 1; });
  if (axes.size() > 1) return std::nullopt;
  return axes.empty() ? Dim{.size = 1} : axes.front();
}

bool all_numbers(const std::vector<Label>& labels) {
  return std::ranges::all_of(
      labels, [](const Label& label) { return !label.used || parse_whole_number(label.text); });
}

bool is_split(const Label& folder) {
  constexpr auto splits =
      std::to_array<std::string_view>({"train", "training", "val", "valid", "validation", "test", "testing"});
  return !folder.used || std::ranges::count(splits, fold_name(folder.text)) > 0;
}

constexpr std::string_view pass_classes = "pass --classes FILE with the model's classes in order, one a line";

}  // namespace

Classes::Classes(const Signature& model, const Path& file, Of of) : from_file_(!file.empty()) {
  const std::optional<Dim> axis = of == Of::samples ? class_axis(model) : std::nullopt;
  apply_ = axis.has_value();
  if (axis && axis->is_fixed()) count_ = axis->size;
  const ClassList list = from_file_ ? read_class_file(file) : recorded_classes(model);
  const int64_t listed = std::max(std::ssize(list.ids), std::ssize(list.names));
  if (listed == 0) return;
  origin_ = from_file_ ? fmt::format("'{}'", file.string()) : "the model's metadata";
  if (count_ && listed != *count_) {
    fail("{} lists {} classes, but the model scores {}: it needs one a line, and no other lines", origin_,
         listed, *count_);
  }
  count_ = listed;
  for (int64_t index = 0; index < listed; ++index) {
    if (!list.ids.empty()) add(index, list.ids[index]);
    if (!list.names.empty()) add(index, list.names[index]);
  }
}

void Classes::add(int64_t index, const std::string& name) {
  const auto insert = [&](Index& into, const std::string& key) {
    if (key.empty()) return;
    std::vector<int64_t>& indices = into[key];
    if (indices.empty() || indices.back() != index) indices.push_back(index);
  };
  insert(exact_, name);
  insert(folded_, fold_name(name));
  std::string_view synonyms = name;
  for (const std::string& synonym : take_row(synonyms, ',')) insert(folded_, fold_name(synonym));
}

std::optional<int64_t> Classes::find(const Label& label) const {
  auto found = exact_.find(label.text);
  if (found == exact_.end()) {
    // Folding would take the sign from "-1".
    if (parse_whole_number(label.text)) return std::nullopt;
    found = folded_.find(fold_name(label.text));
    if (found == folded_.end()) return std::nullopt;
  }
  if (found->second.size() > 1) {
    fail("{} could be class {} of {}: use the class's id or index, or --classes with distinct names",
         label.place, fmt::join(found->second, " or "), origin_);
  }
  return found->second.front();
}

void Classes::check_index(int64_t index, std::string_view place) const {
  if (index < 0) fail("{} is negative, but classes count from 0", place);
  if (count_ && index >= *count_) {
    fail("{} is out of range: the model has {} classes, 0 to {}", place, *count_, *count_ - 1);
  }
}

std::vector<int64_t> Classes::by_name_or_number(const std::vector<Label>& labels,
                                                bool numbers_may_be_names) const {
  const bool numbers = all_numbers(labels);
  const bool names =
      std::ranges::all_of(labels, [&](const Label& label) { return !label.used || find(label); });
  std::vector<int64_t> indices;
  for (const Label& label : labels) {
    const std::optional<int64_t> named = label.used ? find(label) : 0;
    const std::optional<int64_t> number = parse_whole_number(label.text);
    if (!label.used || (names && (!numbers || numbers_may_be_names))) {
      indices.push_back(*named);
    } else if (named && number && named != number) {
      fail("{} is both an index and the name of class {} in {}: to use names only, {}", label.place, *named,
           origin_, pass_classes);
    } else if (named || number) {
      indices.push_back(named ? *named : *number);
      check_index(indices.back(), label.place);
    } else if (origin_.empty()) {
      fail("{} is not a class index, and the model does not record its classes: {}", label.place,
           pass_classes);
    } else {
      fail("{} is not an id, name or index of a class in {}", label.place, origin_);
    }
  }
  return indices;
}

std::vector<int64_t> Classes::of_labels(const std::vector<Label>& labels) const {
  return by_name_or_number(labels, from_file_);
}

std::vector<int64_t> Classes::of_folders(const std::vector<Label>& folders) const {
  if (!origin_.empty()) return by_name_or_number(folders, true);
  if (std::ranges::all_of(folders, is_split)) {
    fail("{} looks like a split of a data set, not a class: pass one split, or if these are classes, {}",
         std::ranges::find(folders, true, &Label::used)->place, pass_classes);
  }
  const int64_t used = std::ranges::count(folders, true, &Label::used);
  const bool numbers = all_numbers(folders);
  if (used != count_ && std::ssize(folders) != count_) {
    if (numbers) return by_name_or_number(folders, true);
    const auto named = std::ranges::find_if(
        folders, [](const Label& folder) { return folder.used && !parse_whole_number(folder.text); });
    fail("cannot tell which class {} is: the model does not record its classes, and {}; {}", named->place,
         count_ ? fmt::format("it scores {} while there are {} folders", *count_, used)
                : "its output does not say how many it has",
         pass_classes);
  }
  // One folder a class: their sorted order is what torchvision's ImageFolder trains with.
  std::vector<int64_t> indices;
  int64_t rank = 0;
  const Label* previous = nullptr;
  for (const Label& folder : folders) {
    indices.push_back(rank);
    if (folder.used || used != count_) ++rank;
    if (!folder.used) continue;
    if (numbers && previous != nullptr &&
        parse_whole_number(previous->text) >= parse_whole_number(folder.text)) {
      fail("{} sorts before '{}' as text, the order of torchvision's ImageFolder, but not as a number: {}",
           previous->place, folder.text, pass_classes);
    }
    previous = &folder;
  }
  return indices;
}

}  // namespace planish
