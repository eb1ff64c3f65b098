#include "data/array_writer.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "data/arrays/npy.h"
#include "data/arrays/zip_writer.h"
#include "data/text.h"

namespace planish {

struct ArrayWriter::Stack {
  DType dtype;
  Shape shape;
  std::unique_ptr<ScratchFile> elements;
};

namespace {

std::vector<Tensor> storable(const std::vector<std::string>& names, std::span<const Tensor> tensors) {
  if (names.size() != tensors.size()) fail("expected {} tensors, found {}", names.size(), tensors.size());
  std::vector<Tensor> result;
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::bfloat16 && !has_npy_type(tensor.dtype())) {
      fail("'{}' holds {}, which cannot be saved for NumPy", names[result.size()], to_string(tensor.dtype()));
    }
    result.push_back(tensor.dtype() == DType::bfloat16 ? tensor.cast(DType::float32) : tensor);
  }
  return result;
}

bool is_npy(const Path& path) { return lower_extension(path) == ".npy"; }

std::span<const std::byte> bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

}  // namespace

ArrayWriter::ArrayWriter(const Path& path, std::vector<std::string> names)
    : path_(path), names_(std::move(names)), file_(path) {
  if (is_npy(path) && names_.size() != 1) {
    fail("'{}' can hold one array, but there are {} ({}): write a .npz file", path.string(), names_.size(),
         fmt::join(names_, ", "));
  }
}

ArrayWriter::~ArrayWriter() = default;

void ArrayWriter::append(std::span<const Tensor> tensors) {
  std::vector<Tensor> parts = storable(names_, tensors);
  for (size_t index = 0; index < parts.size(); ++index) {
    Tensor& part = parts[index];
    if (part.rank() == 0) part = part.reshaped({1});
    if (index == stacks_.size()) {
      // Beside the result, where there must be room for as much in any case.
      const Path folder = std::filesystem::weakly_canonical(std::filesystem::absolute(path_)).parent_path();
      stacks_.push_back({part.dtype(), part.shape(),
                         std::make_unique<ScratchFile>(folder, fmt::format("write '{}'", path_.string()))});
      stacks_.back().shape.front() = 0;
    }
    const Stack& stack = stacks_[index];
    if (part.dtype() != stack.dtype ||
        !std::ranges::equal(std::span(part.shape()).subspan(1), std::span(stack.shape).subspan(1))) {
      fail("cannot stack '{}' in '{}': {} {} does not continue {} {}", names_[index], path_.string(),
           to_string(part.dtype()), to_string(part.shape()), to_string(stack.dtype), to_string(stack.shape));
    }
  }
  for (size_t index = 0; index < parts.size(); ++index) {
    stacks_[index].elements->append(parts[index].bytes());
    stacks_[index].shape.front() += parts[index].shape().front();
  }
}

void ArrayWriter::commit() {
  if (stacks_.size() != names_.size()) fail("there is nothing to write to '{}'", path_.string());
  const ByteSink to_file = [&](std::span<const std::byte> bytes) { file_.write(bytes); };
  ZipWriter zip(to_file);
  for (size_t index = 0; index < stacks_.size(); ++index) {
    const Stack& stack = stacks_[index];
    const auto contents = [&](const ByteSink& sink) {
      sink(bytes_of(npy_header(stack.dtype, stack.shape)));
      for_each_part(*stack.elements, sink);
    };
    if (is_npy(path_)) {
      contents(to_file);
    } else {
      zip.add(names_[index] + ".npy", contents);
    }
  }
  if (!is_npy(path_)) zip.finish();
  file_.commit();
}

std::string encode_npz(const std::vector<std::string>& names, std::span<const Tensor> tensors) {
  std::string encoded;
  ZipWriter zip([&](std::span<const std::byte> bytes) {
    encoded.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
  const std::vector<Tensor> arrays = storable(names, tensors);
  for (size_t index = 0; index < arrays.size(); ++index) {
    zip.add(names[index] + ".npy", [&](const ByteSink& sink) {
      sink(bytes_of(npy_header(arrays[index].dtype(), arrays[index].shape())));
      sink(arrays[index].bytes());
    });
  }
  zip.finish();
  return encoded;
}

}  // namespace planish
