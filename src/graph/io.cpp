#include "graph/io.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <onnx/checker.h>
#include <onnx/defs/parser.h>
#include <onnx/defs/printer.h>

#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "graph/proto.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr size_t protobuf_limit = std::numeric_limits<int32_t>::max();

bool lies_within(const Path& file, const Path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

size_t external_number(const onnx::TensorProto& proto, std::string_view key, size_t fallback) {
  const std::string text = external_entry(proto, key);
  size_t number = fallback;
  if (!text.empty() && std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
    fail("its external data has the {} '{}'", key, text);
  }
  return number;
}

// The weight files of one model.
class WeightFiles {
 public:
  explicit WeightFiles(Path model) : model_(std::move(model)) {}

  Tensor read(const onnx::TensorProto& proto, DType dtype, const Shape& shape) {
    const Path path = model_.parent_path() / external_entry(proto, "location");
    auto& file = files_[path];
    if (!file) file = open(path);
    const size_t offset = external_number(proto, "offset", 0);
    const size_t length = external_number(proto, "length", byte_size(dtype, shape));
    if (offset > file->bytes().size() || length > file->bytes().size() - offset) {
      fail("the weights file '{}' is cut short: it has {} bytes, and {} are needed from byte {}",
           path.string(), file->bytes().size(), length, offset);
    }
    return Tensor::view(dtype, shape, file->bytes().subspan(offset, length), file);
  }

  std::vector<Path> paths() const {
    std::vector<Path> paths{model_};
    for (const auto& [path, file] : files_) paths.push_back(path);
    return paths;
  }

 private:
  std::shared_ptr<const MappedFile> open(const Path& path) const {
    std::error_code error;
    const Path real = fs::weakly_canonical(fs::absolute(path), error);
    // Download caches link the model and its weights into one other folder, which is as good as its own.
    if (!lies_within(real, fs::canonical(fs::absolute(model_).parent_path())) &&
        !(fs::is_symlink(path, error) && lies_within(real, fs::canonical(model_).parent_path()))) {
      fail("the weights file '{}' lies outside the model's folder", path.string());
    }
    if (!fs::exists(real, error)) {
      fail("the weights file '{}' is missing; copy it there along with the model", path.string());
    }
    return std::make_shared<const MappedFile>(path);
  }

  Path model_;
  std::map<Path, std::shared_ptr<const MappedFile>> files_;
};

onnx::ModelProto parse_file(const Path& path) {
  const MappedFile file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  const auto refuse = [&](std::string_view why) {
    fail("'{}' is not a whole ONNX model: {}", path.string(), why);
  };
  if (bytes.empty()) refuse("the file is empty");
  if (bytes.starts_with("PK\3\4")) refuse("it is an archive, as PyTorch saves; see `planish import --help`");
  if (bytes.starts_with("version https://git-lfs")) refuse("it is a Git LFS pointer; run `git lfs pull`");
  if (bytes.size() > protobuf_limit) refuse("past 2 GiB, weights must be saved as external data");
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes) || !proto.has_graph() || proto.opset_import().empty()) {
    refuse("it is cut short, damaged, or of another format");
  }
  return proto;
}

// Protobuf cannot pass an exception on, so this holds it until the serializer returns.
class ProtoSink : public google::protobuf::io::CopyingOutputStream {
 public:
  explicit ProtoSink(OutputFile& file) : file_(file) {}

  void write(const onnx::ModelProto& proto) {
    constexpr int block_bytes = 1 << 20;
    google::protobuf::io::CopyingOutputStreamAdaptor stream(this, block_bytes);
    const bool written = proto.SerializeToZeroCopyStream(&stream) && stream.Flush();
    if (failure_) std::rethrow_exception(failure_);
    if (!written) fail("the model cannot be serialized");
  }

  bool Write(const void* buffer, int size) override {
    try {
      file_.write(std::span(static_cast<const std::byte*>(buffer), size));
    } catch (...) {
      failure_ = std::current_exception();
    }
    return !failure_;
  }

 private:
  OutputFile& file_;
  std::exception_ptr failure_;
};

std::vector<const Tensor*> weights_of(const Model& model) {
  std::vector<const Tensor*> weights;
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value& value : graph->values) {
      if (value.initializer && is_weight(*value.initializer)) weights.push_back(&*value.initializer);
    }
  }
  return weights;
}

// Empty if the weights fit in the model's own file.
Path weights_path(const Model& model, const Path& path, size_t embedded_limit) {
  const auto weights = weights_of(model);
  size_t total = 0;
  for (const Tensor* weight : weights) total += weight->bytes().size();
  if (total <= embedded_limit) return {};
  Hasher hasher;
  for (const Tensor* weight : weights) hasher.add(*weight);
  return fmt::format("{}.{:016x}.data", path.string(), hasher.digest().low);
}

void require_fit(const onnx::ModelProto& proto, const Model& model) {
  if (proto.ByteSizeLong() > protobuf_limit) {
    fail("{} holds over 2 GiB in nodes and nested graphs, which cannot be moved to external data",
         model.label());
  }
}

}  // namespace

Model load_model(const Path& path) {
  onnx::ModelProto proto = parse_file(path);
  try {
    WeightFiles weights(path);
    Model model = from_proto(std::move(proto), std::bind_front(&WeightFiles::read, &weights));
    model.files = weights.paths();
    return model;
  } catch (const Error& error) {
    fail("cannot load '{}': {}", path.string(), error.what());
  }
}

std::vector<Path> save_model(const Model& model, const Path& path, const SaveOptions& options) {
  OutputFile file(path);
  std::vector<Path> written{path};
  std::optional<OutputFile> weights;
  ExternalWriter external;
  if (const Path data = weights_path(model, path, options.embedded_limit); !data.empty()) {
    written.push_back(data);
    weights.emplace(data);
    external = [&, location = data.filename().string()](const Value& value, onnx::TensorProto& proto) {
      if (!is_weight(*value.initializer)) return;
      // Runtimes map weights that start on a page.
      constexpr size_t page = 4096;
      weights->write(std::string(-weights->size() % page, '\0'));
      const auto bytes = value.initializer->bytes();
      mark_external(proto, {{"location", location},
                            {"offset", std::to_string(weights->size())},
                            {"length", std::to_string(bytes.size())}});
      weights->write(bytes);
    };
  }
  onnx::ModelProto proto = to_proto(model, external);
  if (options.outline_groups) outline_groups(model, proto);
  require_fit(proto, model);
  ProtoSink(file).write(proto);
  if (weights) {
    file.flush();
    weights->commit();
  }
  file.commit();
  return written;
}

ModelImage to_image(const Model& model, bool outlined) {
  ModelImage image{.label = model.label()};
  onnx::ModelProto proto = to_proto(model, [&](const Value& value, onnx::TensorProto& tensor) {
    // ONNX Runtime drops unused initializers before it looks for the ones it was handed.
    if (value.graph->parent || value.uses.empty() || !is_weight(*value.initializer)) return;
    mark_external(tensor,
                  {{"location", "memory"}, {"length", std::to_string(value.initializer->bytes().size())}});
    image.weights.emplace_back(value.name, *value.initializer);
  });
  if (outlined) outline_groups(model, proto);
  require_fit(proto, model);
  image.proto = proto.SerializeAsString();
  return image;
}

Model from_image(const ModelImage& image) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(image.proto)) fail("'{}' is not an ONNX model", image.label);
  const std::map<std::string, Tensor> weights(image.weights.begin(), image.weights.end());
  return from_proto(std::move(proto), [&](const onnx::TensorProto& tensor, DType dtype, const Shape& shape) {
    const auto found = weights.find(tensor.name());
    if (found == weights.end() || found->second.dtype() != dtype || found->second.shape() != shape)
      fail("'{}' lacks its weights '{}'", image.label, tensor.name());
    return found->second;
  });
}

Model parse_model(const std::string& text) {
  onnx::ModelProto proto;
  if (const auto status = onnx::OnnxParser::Parse(proto, text.c_str()); !status.IsOK()) {
    fail("{}", status.ErrorMessage());
  }
  return from_proto(std::move(proto), [](const onnx::TensorProto&, DType, const Shape&) -> Tensor {
    fail("a model in text cannot have external data");
  });
}

std::string to_text(const Model& model) { return onnx::ProtoToString(to_proto(model, nullptr)); }

void check_model(const Model& model) {
  through_proto(model, [&](onnx::ModelProto& proto) {
    try {
      onnx::checker::check_model(proto, /*full_check=*/true);
    } catch (const std::exception& error) {
      fail("{} is not valid ONNX: {}", model.label(), error.what());
    }
  });
}

}  // namespace planish
