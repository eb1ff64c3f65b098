#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/files.h"
#include "base/signature.h"

namespace planish {

/// A label as the data spells it.
struct Label {
  std::string text;
  std::string place;  ///< For messages: "folder 'val/cat'", or "label 'cat' in line 3 of 'val.csv'".
  bool used = true;   ///< False for a class folder without images.
};

/// What is known of a model's classes, and the way from labels to their indices.
class Classes {
 public:
  /// What has a class: a whole sample, or its objects or pixels.
  enum class Of { samples, parts };

  /// A `file` that is not empty replaces the model's metadata.
  Classes(const Signature& model, const Path& file, Of of = Of::samples);

  /// The length of the list of classes; 0 without one.
  int64_t listed() const { return origin_.empty() ? 0 : *count_; }

  /// False for a model whose outputs are plainly not class scores for the whole sample.
  bool apply() const { return apply_; }

  /// Throws unless the model has this class.
  void check_index(int64_t index, std::string_view place) const;

  /// The index for each of the distinct labels of a list.
  std::vector<int64_t> of_labels(const std::vector<Label>& labels) const;

  /// The index for each of the categories of a COCO file, by name.
  std::vector<int64_t> of_names(const std::vector<Label>& names) const {
    return by_name_or_number(names, true);
  }

  /// The index for each class folder, given in sorted order; any number for those that are not used.
  std::vector<int64_t> of_folders(const std::vector<Label>& folders) const;

 private:
  using Index = std::unordered_map<std::string, std::vector<int64_t>>;

  void add(int64_t index, const std::string& name);
  std::optional<int64_t> find(const Label& label) const;
  std::vector<int64_t> by_name_or_number(const std::vector<Label>& labels, bool numbers_may_be_names) const;

  std::optional<int64_t> count_;
  bool apply_ = true;
  bool from_file_;
  std::string origin_;  ///< Names the list of classes; empty without one.
  Index exact_;
  Index folded_;
};

}  // namespace planish
