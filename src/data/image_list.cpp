#include "data/image_list.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "data/image/image.h"
#include "data/text.h"

namespace planish {
namespace {

using Cells = std::vector<std::string>;

// As a separator, a space stands for the gap between a path, which may hold spaces too, and its label.
constexpr std::string_view separators = "\t,;| ";
constexpr size_t max_title_lines = 100;
constexpr size_t max_path_bytes = 4096;

// Folded headers, the likeliest first.
constexpr auto label_headers = std::to_array<std::string_view>(
    {"label", "labels", "class", "target", "label id", "class id", "class index", "class idx", "category id",
     "synset", "wnid", "label name", "class name", "classname", "category", "y"});
constexpr auto other_headers = std::to_array<std::string_view>(
    {"", "id", "index", "#", "no", "no.", "row", "unnamed: 0", "image id", "split", "width", "height", "size",
     "note", "notes", "comment", "comments"});

struct Row {
  Cells cells;
  size_t line;
};

bool is_label_header(const std::string& cell) {
  return std::ranges::count(label_headers, fold_name(cell)) > 0;
}

bool is_blank(const Cells& cells) { return std::ranges::all_of(cells, &std::string::empty); }

class ListReader {
 public:
  explicit ListReader(const Path& list) : list_(list), text_(read_text(list)), rest_(text_) {}

  std::vector<ListedImage> read(bool labels_matter) {
    skip_to_first_image();
    std::vector<ListedImage> images;
    std::vector<Row> rows;
    while (!rest_.empty()) {
      const std::string_view before = rest_;
      Row row{split(rest_, separator_), line_};
      line_ += std::ranges::count(before.substr(0, before.size() - rest_.size()), '\n');
      if (is_blank(row.cells) || row.cells == header_) continue;
      const std::string name = std::string(cell(row, path_column_));
      if (const std::optional<Path> path = find_file(name)) {
        images.push_back({*path, "", row.line});
        rows.push_back(std::move(row));
      } else if (!row.cells.front().starts_with('#')) {
        fail_for_missing(name, row.line);
      }
    }
    if (const std::optional<size_t> column = label_column(rows, labels_matter)) {
      for (size_t index = 0; index < rows.size(); ++index) images[index].label = cell(rows[index], *column);
    }
    return images;
  }

 private:
  static std::string_view cell(const Row& row, size_t column) {
    return column < row.cells.size() ? std::string_view(row.cells[column]) : "";
  }

  std::optional<Path> find_file(std::string name) const {
    if (name.empty() || name.size() > max_path_bytes) return std::nullopt;
    const auto existing = [&](const std::string& spelling) -> std::optional<Path> {
      Path path = list_.parent_path() / spelling;
      std::error_code error;
      return std::filesystem::is_regular_file(path, error) ? std::optional(std::move(path)) : std::nullopt;
    };
    if (auto path = existing(name)) return path;
    std::ranges::replace(name, '\\', '/');
    if (auto path = existing(compose_accents(name))) return path;
    return existing(decompose_accents(name));
  }

  Cells split(std::string_view& text, char separator) const {
    if (separator != ' ') return take_row(text, separator);
    const std::string_view line = trim(take_line(text));
    const auto unquoted = [](std::string_view part) { return take_row(part, '\n').front(); };
    const std::string whole = unquoted(line);
    if (find_file(whole)) return {whole};
    for (size_t gap = line.find_first_of(" \t"); gap < max_path_bytes;
         gap = line.find_first_of(" \t", gap + 1)) {
      const std::string name = unquoted(line.substr(0, gap));
      if (has_image_extension(name) || find_file(name)) return {name, unquoted(line.substr(gap))};
    }
    return {whole};
  }

  [[noreturn]] void fail_for_missing(std::string_view name, size_t line) const {
    if (name.empty()) fail("line {} of '{}' names no image", line, list_.string());
    fail("line {} of '{}' names the image '{}', which does not exist; paths are relative to the list", line,
         list_.string(), name);
  }

  // The separator and the column of paths are those by which a line names a file that exists.
  bool learn_layout(std::string_view first_line) {
    std::string missing;
    for (const char separator : separators) {
      if (separator != ' ' && first_line.find(separator) == std::string_view::npos) continue;
      std::string_view copy = rest_;
      const Cells cells = split(copy, separator);
      for (size_t column = 0; column < cells.size(); ++column) {
        const std::optional<Path> path = find_file(cells[column]);
        if (path && (has_image_extension(*path) || has_image_content(*path))) {
          separator_ = separator;
          path_column_ = column;
          return true;
        }
        if (missing.empty() && has_image_extension(cells[column])) missing = cells[column];
      }
    }
    if (!missing.empty() && !first_line.starts_with('#')) fail_for_missing(missing, line_);
    return false;
  }

  void skip_to_first_image() {
    std::vector<std::string_view> titles;
    for (std::string_view after = rest_; !learn_layout(take_line(after)); rest_ = after, ++line_) {
      if (after.empty() || line_ == max_title_lines) {
        fail("'{}' lists no images: expected a path on each line, relative to the list", list_.string());
      }
      titles.push_back(rest_.substr(0, rest_.size() - after.size()));
    }
    // The header is the line above that names a column of labels, or else the last that could be one.
    std::string_view first = rest_;
    const size_t columns = filled_width(split(first, separator_));
    for (std::string_view title : titles) {
      Cells cells = split(title, separator_);
      if (filled_width(cells) < std::min<size_t>(columns, 2)) continue;
      header_ = std::move(cells);
      if (std::ranges::any_of(header_, is_label_header)) break;
    }
  }

  static size_t filled_width(const Cells& cells) {
    size_t width = cells.size();
    while (width > 0 && cells[width - 1].empty()) --width;
    return width;
  }

  std::optional<size_t> label_column(const std::vector<Row>& rows, bool labels_matter) const {
    Cells headers;
    if (separator_ != ' ') std::ranges::transform(header_, std::back_inserter(headers), fold_name);
    std::vector<size_t> filled;
    for (const Row& row : rows) {
      if (labels_matter && !headers.empty() && filled_width(row.cells) > headers.size()) {
        fail("line {} of '{}' has more cells than its header: put quotes around a name that holds '{}'",
             row.line, list_.string(), separator_);
      }
      filled.resize(std::max(filled.size(), row.cells.size()));
      for (size_t column = 0; column < row.cells.size(); ++column)
        filled[column] += !row.cells[column].empty();
    }
    for (const std::string_view name : label_headers) {
      const size_t column = std::ranges::find(headers, name) - headers.begin();
      if (column < headers.size() && column != path_column_) return column;
    }
    std::vector<size_t> candidates;
    for (size_t column = 0; column < filled.size(); ++column) {
      const bool other = column < headers.size() && std::ranges::count(other_headers, headers[column]) > 0;
      if (column != path_column_ && filled[column] > 0 && !other) candidates.push_back(column);
    }
    if (candidates.size() == 1) return candidates.front();
    if (candidates.empty() || !labels_matter) return std::nullopt;
    fail(
        "cannot tell whether column {} or {} of '{}' holds the labels: name one 'label' in a header row, and "
        "put quotes around a name that holds '{}'",
        candidates[0] + 1, candidates[1] + 1, list_.string(), separator_);
  }

  Path list_;
  std::string text_;
  std::string_view rest_;
  size_t line_ = 1;
  char separator_ = ' ';
  size_t path_column_ = 0;
  Cells header_;
};

}  // namespace

std::vector<ListedImage> read_image_list(const Path& list, bool labels_matter) {
  return ListReader(list).read(labels_matter);
}

}  // namespace planish
