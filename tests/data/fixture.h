#pragma once

#include <gmock/gmock.h>

#include <array>
#include <fstream>

#include "data/dataset.h"
#include "support/errors.h"

namespace planish {

/// A 24-bit BMP file of one grey level.
inline std::string grey_bmp(uint8_t level, uint32_t width = 4, uint32_t height = 4) {
  const std::array<uint32_t, 13> header{0, 0, 54, 40, width, height, 24 << 16 | 1};
  return "BM" + std::string(reinterpret_cast<const char*>(header.data()), sizeof(header)) +
         std::string(size_t{(3 * width + 3) / 4} * 4 * height, static_cast<char>(level));
}

/// An empty folder, and a model of three classes whose input holds each pixel's level.
class DataTest : public testing::Test {
 protected:
  DataTest() {
    options.source = folder.path() / "data";
    std::filesystem::create_directory(options.source);
    model.metadata["planish.preprocess"] =
        R"({"version":1,"crop":[4,4],"mean":[0],"std":[0.00392156862745]})";
  }

  Path put(const std::string& name, std::string_view contents = grey_bmp(0)) const {
    Path path = folder.path() / "data" / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << contents;
    return path;
  }

  void set_input(const Shape& shape, DType dtype = DType::float32) {
    model.inputs = {{"x", {dtype, to_dims(shape)}}};
  }
  void set_output(const Shape& shape) { model.outputs = {{"y", {DType::float32, to_dims(shape)}}}; }

  std::unique_ptr<Dataset> open() const { return open_dataset(options, model); }
  auto opening() const {
    return [this] { open(); };
  }

  std::vector<int64_t> labels() const {
    const auto data = open();
    std::vector<int64_t> all;
    for (size_t index = 0; index < data->size(); ++index) {
      std::ranges::copy(data->labels(index), std::back_inserter(all));
    }
    return all;
  }

  TemporaryFolder folder;
  DataOptions options;
  Signature model{{{"x", {DType::float32, to_dims({-1, 3, 4, 4})}}},
                  {{"y", {DType::float32, to_dims({-1, 3})}}}};
};

}  // namespace planish
