#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "data/arrays/bytes.h"

namespace planish {

constexpr std::string_view npy_magic = "\x93NUMPY";

/// An array in NumPy's format that stays on disk. What it returns is row-major, in this machine's byte order.
class StoredArray {
 public:
  /// Reads the header. `source` names the array in messages, with its quotes.
  StoredArray(std::shared_ptr<const Bytes> bytes, std::string source);

  const std::string& source() const { return source_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  Tensor read_all() const;

  /// Limits the array to these rows, given in ascending order, and makes each quick to read. Rows that are
  /// compressed or scattered are copied to a scratch file for that.
  void keep_rows(std::shared_ptr<const std::vector<size_t>> rows);

  /// One of the kept rows, with a first axis of 1.
  Tensor read_kept_row(size_t position) const;

 private:
  void parse_header(std::string_view header);
  Tensor read_rows(int64_t first, int64_t count) const;
  Tensor read_block(Shape shape, size_t offset) const;
  void copy_rows_to_scratch(const std::vector<size_t>& rows);
  size_t row_bytes() const;

  std::shared_ptr<const Bytes> bytes_;
  std::string source_;
  DType dtype_ = DType::undefined;
  Shape shape_;
  size_t data_offset_ = 0;
  bool column_major_ = false;
  bool big_endian_ = false;
  std::shared_ptr<const std::vector<size_t>> kept_rows_;  ///< Null where `bytes_` holds only those.
};

/// Whether NumPy has this element type, with a fixed width.
bool has_npy_type(DType dtype);

/// All that precedes the elements in a .npy file.
std::string npy_header(DType dtype, const Shape& shape);

}  // namespace planish
