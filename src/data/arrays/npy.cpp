#include "data/arrays/npy.h"

#include <fmt/ranges.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "data/text.h"

namespace planish {
namespace {

constexpr size_t max_header_bytes = 10'000;
constexpr size_t block_bytes = size_t{16} << 20;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr auto type_codes = std::to_array<TypeCode>({
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"b1", DType::boolean},
    {"c8", DType::complex64},
    {"c16", DType::complex128},
});

// What follows `key` in the header, which is the text of a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) fail("its header has no '{}'", key);
  return trim(header.substr(colon + 1));
}

Shape parse_shape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) fail("its header is damaged");
  text = text.substr(1, end - 1);
  Shape shape;
  for (std::string& size : take_row(text, ',')) {
    if (size.empty()) continue;
    if (size.ends_with('L')) size.pop_back();  // As Python 2 wrote it.
    const std::optional<int64_t> number = parse_whole_number(size);
    if (!number) fail("its header is damaged");
    shape.push_back(*number);
  }
  return shape;
}

void swap_bytes(Tensor& tensor) {
  const bool complex = tensor.dtype() == DType::complex64 || tensor.dtype() == DType::complex128;
  const size_t width = bit_width(tensor.dtype()) / (complex ? 16 : 8);
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  for (size_t at = 0; at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
}

Tensor to_row_major(const Tensor& stored) {
  const Shape& shape = stored.shape();
  const size_t width = bit_width(stored.dtype()) / 8;
  std::vector<size_t> strides{width};
  for (const int64_t size : shape) strides.push_back(strides.back() * size);
  Tensor result = Tensor::empty(stored.dtype(), shape);
  Shape position(shape.size());
  size_t from = 0;
  for (size_t to = 0; to < result.bytes().size(); to += width) {
    std::memcpy(&result.mutable_bytes()[to], &stored.bytes()[from], width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
      from -= strides[axis + 1];
    }
  }
  return result;
}

// /tmp is often held in memory.
std::shared_ptr<ScratchFile> scratch_for(const std::string& source) {
  const char* chosen = std::getenv("TMPDIR");
  const Path folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  return std::make_shared<ScratchFile>(
      folder, fmt::format("unpack {} in '{}' (TMPDIR chooses the folder)", source, folder.string()));
}

}  // namespace

StoredArray::StoredArray(std::shared_ptr<const Bytes> bytes, std::string source)
    : bytes_(std::move(bytes)), source_(std::move(source)) {
  const auto take = [&](size_t count) {
    if (data_offset_ + count > bytes_->size()) fail("cannot read {}: it is cut short", source_);
    std::string part(count, '\0');
    bytes_->read(data_offset_, std::as_writable_bytes(std::span(part)));
    data_offset_ += count;
    return part;
  };
  if (take(npy_magic.size()) != npy_magic) fail("cannot read {}: it is not a NumPy array", source_);
  const int version = static_cast<uint8_t>(take(2).front());
  if (version < 1 || version > 3) fail("cannot read {}: .npy version {} is unknown", source_, version);
  uint32_t length = 0;
  const std::string length_bytes = take(version == 1 ? 2 : 4);
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > max_header_bytes) fail("cannot read {}: its header is too long", source_);
  const std::string header = take(length);
  try {
    parse_header(header);
  } catch (const Error& error) {
    fail("cannot read {}: {}", source_, error.what());
  }
}

void StoredArray::parse_header(std::string_view header) {
  const std::string_view quoted = value_of(header, "descr");
  if (quoted.size() < 3 || quoted.front() == '[') fail("it holds records, not plain numbers");
  const std::string_view code = quoted.substr(2, quoted.find(quoted.front(), 2) - 2);
  if (code.starts_with('O'))
    fail("it holds pickled Python objects, which are never loaded; save plain numbers");
  const auto type = std::ranges::find(type_codes, code, &TypeCode::code);
  if (type == type_codes.end()) fail("its elements ('{}{}') are not plain numbers", quoted[1], code);
  dtype_ = type->dtype;
  big_endian_ = quoted[1] == '>';
  shape_ = parse_shape(value_of(header, "shape"));
  column_major_ = value_of(header, "fortran_order").starts_with("True") && shape_.size() > 1;
  // An axis of 0 would hide an overflow in the others.
  Shape nonzero = shape_;
  std::erase(nonzero, 0);
  element_count(nonzero);
  const size_t needed = byte_size(dtype_, shape_);
  const size_t found = bytes_->size() - data_offset_;
  if (found < needed)
    fail("it is cut short: shape {} takes {} bytes, found {}", to_string(shape_), needed, found);
  if (found > needed)
    fail("{} bytes follow the array; save one stacked array, not one after another", found - needed);
}

size_t StoredArray::row_bytes() const { return byte_size(dtype_, Shape(shape_.begin() + 1, shape_.end())); }

Tensor StoredArray::read_block(Shape shape, size_t offset) const {
  Tensor tensor = Tensor::empty(dtype_, std::move(shape));
  if (column_major_ && tensor.shape() != shape_) {
    // The first axis varies fastest, so these rows are a short run within each column.
    const size_t width = bit_width(dtype_) / 8;
    const size_t run = tensor.shape().front() * width;
    for (size_t at = 0; at < tensor.bytes().size(); at += run, offset += shape_.front() * width) {
      bytes_->read(offset, tensor.mutable_bytes().subspan(at, run));
    }
  } else {
    bytes_->read(offset, tensor.mutable_bytes());
  }
  if (big_endian_) swap_bytes(tensor);
  return column_major_ ? to_row_major(tensor) : tensor;
}

Tensor StoredArray::read_rows(int64_t first, int64_t count) const {
  Shape shape = shape_;
  shape.front() = count;
  return read_block(std::move(shape),
                    data_offset_ + first * (column_major_ ? bit_width(dtype_) / 8 : row_bytes()));
}

Tensor StoredArray::read_all() const {
  Tensor tensor = read_block(shape_, data_offset_);
  bytes_->verify();
  return tensor;
}

void StoredArray::keep_rows(std::shared_ptr<const std::vector<size_t>> rows) {
  if (column_major_ || bytes_->sequential()) return copy_rows_to_scratch(*rows);
  // The checksum covers the whole array, which is too much to read for a few of its rows.
  if (rows->size() == shape_.front()) bytes_->verify();
  kept_rows_ = std::move(rows);
}

void StoredArray::copy_rows_to_scratch(const std::vector<size_t>& rows) {
  if (column_major_ && bytes_->sequential()) {
    const auto unpacked = scratch_for(source_);
    for_each_part(*bytes_, [&](std::span<const std::byte> part) { unpacked->append(part); });
    bytes_->verify();
    bytes_ = unpacked;
  }
  const auto scratch = scratch_for(source_);
  const size_t block_rows = std::max<size_t>(
      (column_major_ ? block_bytes : block_bytes / 16) / std::max<size_t>(row_bytes(), 1), 1);
  for (auto next = rows.begin(); next != rows.end();) {
    const size_t first = *next;
    const auto end = std::lower_bound(next, rows.end(), first + block_rows);
    const size_t count = *(end - 1) - first + 1;
    const Tensor block = read_rows(first, count);
    if (count == end - next) {
      scratch->append(block.bytes());
      next = end;
    }
    for (; next != end; ++next) scratch->append(block.rows(*next - first, 1).bytes());
  }
  if (bytes_->sequential()) bytes_->verify();
  bytes_ = scratch;
  data_offset_ = 0;
  column_major_ = big_endian_ = false;
}

Tensor StoredArray::read_kept_row(size_t position) const {
  return read_rows(kept_rows_ ? (*kept_rows_)[position] : position, 1);
}

bool has_npy_type(DType dtype) { return std::ranges::count(type_codes, dtype, &TypeCode::dtype) > 0; }

std::string npy_header(DType dtype, const Shape& shape) {
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 std::ranges::find(type_codes, dtype, &TypeCode::dtype)->code,
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  // The elements start at a multiple of 64 bytes.
  const size_t prefix = npy_magic.size() + 4;
  text.append(63 - (prefix + text.size()) % 64, ' ') += '\n';
  const std::string version_and_length{1, 0, static_cast<char>(text.size()),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(npy_magic) + version_and_length + text;
}

}  // namespace planish
