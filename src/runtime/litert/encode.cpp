#include <flatbuffers/flatbuffers.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "runtime/litert/file.h"
#include "runtime/litert/schema.h"

namespace planish::litert {
namespace {

using Builder = flatbuffers::FlatBufferBuilder;
using Table = flatbuffers::Offset<flatbuffers::Table>;

template <typename T>
using Field = std::pair<uint16_t, T>;

// Its results are named after the ports, so the record keeps the names of the layers that make them.
std::string record_of(const File& file) {
  nlohmann::json record{{"version", schema::record_version}, {"metadata", file.metadata}};
  for (const auto& [key, ports] : {std::pair{"inputs", &file.inputs}, {"outputs", &file.outputs}}) {
    record[key] = nlohmann::json::array();
    for (const FilePort& port : *ports)
      record[key].push_back({{"onnx_type", port.source_type}, {"transposed", port.transposed}});
  }
  record["layers"] = nlohmann::json::object();
  for (size_t index = 0; index < file.operators.size(); ++index) {
    const Operator& op = file.operators[index];
    if (op.name != file.tensors[op.outputs[0]].name) record["layers"][std::to_string(index)] = op.name;
  }
  return record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

class Encoder {
 public:
  explicit Encoder(size_t bytes) : builder_(bytes) { builder_.ForceDefaults(true); }

  Tensor encode(const File& file, const std::string& record) && {
    std::vector<Table> tensors;
    std::vector<Table> operators;
    buffers_.push_back(table());
    std::ranges::transform(file.tensors, back_inserter(tensors), std::bind_front(&Encoder::tensor, this));
    std::ranges::transform(file.operators, back_inserter(operators), std::bind_front(&Encoder::op, this));
    namespace graph = schema::graph;
    const Table main =
        table(std::pair{graph::tensors, list(tensors)}, std::pair{graph::inputs, positions(file.inputs)},
              std::pair{graph::outputs, positions(file.outputs)},
              std::pair{graph::operators, list(operators)}, std::pair{graph::name, text("main")});
    const Table signature = table(std::pair{schema::signature::inputs, entries(file.inputs)},
                                  std::pair{schema::signature::outputs, entries(file.outputs)},
                                  std::pair{schema::signature::key, text("serving_default")});
    const Table own = entry(schema::record_name, buffer(std::as_bytes(std::span(record))));
    namespace model = schema::model;
    builder_.Finish(
        table(std::pair{model::version, schema::version}, std::pair{model::codes, list(codes_)},
              std::pair{model::graphs, list(std::vector{main})},
              std::pair{model::description, text("Planish")}, std::pair{model::buffers, list(buffers_)},
              std::pair{model::metadata, list(std::vector{own})},
              std::pair{model::signatures, list(std::vector{signature})}),
        schema::identifier);
    const auto bytes = std::make_shared<flatbuffers::DetachedBuffer>(builder_.Release());
    return Tensor::view(DType::uint8, {std::ssize(*bytes)},
                        std::as_bytes(std::span(bytes->data(), bytes->size())), bytes);
  }

 private:
  template <typename T>
  void add(uint16_t field, const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      builder_.AddElement(field, value);
    } else if constexpr (!std::is_same_v<T, std::monostate>) {
      builder_.AddOffset(field, value);
    }
  }

  template <typename... T>
  Table table(const Field<T>&... fields) {
    const auto start = builder_.StartTable();
    (add(fields.first, fields.second), ...);
    return builder_.EndTable(start);
  }

  template <typename T>
  flatbuffers::Offset<flatbuffers::Vector<T>> list(const std::vector<T>& items) {
    return builder_.CreateVector(items);
  }
  flatbuffers::Offset<flatbuffers::String> text(const std::string& words) {
    return builder_.CreateString(words);
  }

  Table entry(const std::string& name, uint32_t index) {
    return table(std::pair{schema::entry::name, text(name)}, std::pair{schema::entry::index, index});
  }
  flatbuffers::Offset<flatbuffers::Vector<Table>> entries(const std::vector<FilePort>& ports) {
    std::vector<Table> tables;
    tables.reserve(ports.size());
    for (const FilePort& port : ports) tables.push_back(entry(port.name, port.tensor));
    return list(tables);
  }
  flatbuffers::Offset<flatbuffers::Vector<int32_t>> positions(const std::vector<FilePort>& ports) {
    std::vector<int32_t> tensors(ports.size());
    std::ranges::transform(ports, tensors.begin(), &FilePort::tensor);
    return list(tensors);
  }

  uint32_t buffer(std::span<const std::byte> bytes) {
    constexpr size_t alignment = 16;
    builder_.ForceVectorAlignment(bytes.size(), 1, alignment);
    const auto data = builder_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    buffers_.push_back(table(std::pair{schema::buffer::data, data}));
    return buffers_.size() - 1;
  }

  Table tensor(const FileTensor& tensor) {
    Table quantization;
    if (const auto& [scales, zero_points, axis] = tensor.quantization; tensor.quantization) {
      quantization = table(std::pair{schema::quantization::scales, list(scales)},
                           std::pair{schema::quantization::zero_points, list(zero_points)},
                           std::pair{schema::quantization::axis, axis});
    }
    const auto type =
        static_cast<int8_t>(std::ranges::find(schema::types, tensor.dtype) - schema::types.begin());
    namespace own = schema::tensor;
    return table(std::pair{own::shape, list(std::vector<int32_t>(tensor.shape.begin(), tensor.shape.end()))},
                 std::pair{own::type, type},
                 std::pair{own::buffer, tensor.data ? buffer(tensor.data->bytes()) : 0U},
                 std::pair{own::name, text(tensor.name)}, std::pair{own::quantization, quantization},
                 std::pair{own::has_rank, uint8_t{1}});
  }

  Table op(const Operator& op) {
    const auto number = static_cast<int32_t>(op.op);
    const auto [code, is_new] = code_positions_.try_emplace({op.op, op.version}, codes_.size());
    if (is_new) {
      codes_.push_back(
          table(std::pair{schema::code::short_number, static_cast<int8_t>(std::min(number, 127))},
                std::pair{schema::code::version, op.version}, std::pair{schema::code::number, number}));
    }
    Table options;
    if (op.options.table != 0) {
      const auto start = builder_.StartTable();
      for (size_t position = 0; position < op.options.fields.size(); ++position)
        std::visit([&](auto value) { add(schema::field(position), value); }, op.options.fields[position]);
      options = builder_.EndTable(start);
    }
    return table(std::pair{schema::op::code, code->second}, std::pair{schema::op::inputs, list(op.inputs)},
                 std::pair{schema::op::outputs, list(op.outputs)},
                 std::pair{schema::op::table, op.options.table}, std::pair{schema::op::options, options});
  }

  Builder builder_;
  std::vector<Table> buffers_;
  std::vector<Table> codes_;
  std::map<std::pair<Op, int32_t>, uint32_t> code_positions_;
};

}  // namespace

Tensor encode(const File& file) {
  constexpr size_t most_table_bytes = 256;
  const std::string record = record_of(file);
  size_t bytes = record.size() + 4 * most_table_bytes;
  for (const FileTensor& tensor : file.tensors) {
    bytes += most_table_bytes + 2 * tensor.name.size() + 12 * tensor.quantization.scales.size() +
             (tensor.data ? tensor.data->bytes().size() : 0);
  }
  for (const Operator& op : file.operators) bytes += most_table_bytes + 4 * op.inputs.size();
  if (bytes >= FLATBUFFERS_MAX_BUFFER_SIZE)
    fail("a .tflite file holds under 2 GiB, and this one would take {:.1f} GiB", bytes / double{1 << 30});
  return Encoder(bytes).encode(file, record);
}

}  // namespace planish::litert
