#include <flatbuffers/flatbuffers.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "runtime/litert/file.h"
#include "runtime/litert/schema.h"

namespace planish::litert {
namespace {

void require(bool holds) {
  if (!holds) fail("it is damaged or cut short");
}

// A table, each field of which is verified as it is read.
class View {
 public:
  View(flatbuffers::Verifier& verifier, const flatbuffers::Table* table)
      : verifier_(&verifier), table_(table) {
    require(table->VerifyTableStart(verifier) && verifier.EndTable());
  }

  template <typename T>
  T number(uint16_t field) const {
    require(table_->VerifyField<T>(*verifier_, field, sizeof(T)));
    return table_->GetField<T>(field, 0);
  }
  template <typename T, typename As = T>
  std::vector<As> numbers(uint16_t field) const {
    const auto* found = list<T>(field);
    std::vector<T> copy(found ? found->size() : 0);
    // Only their length has to be aligned.
    if (!copy.empty()) std::memcpy(copy.data(), found->Data(), copy.size() * sizeof(T));
    return {copy.begin(), copy.end()};
  }
  std::string text(uint16_t field) const {
    const auto letters = numbers<char>(field);
    return {letters.begin(), letters.end()};
  }
  std::optional<View> table(uint16_t field) const {
    const auto* found = pointer<flatbuffers::Table>(field);
    return found ? std::optional(View(*verifier_, found)) : std::nullopt;
  }
  std::vector<View> tables(uint16_t field) const {
    const auto* found = list<flatbuffers::Offset<flatbuffers::Table>>(field);
    std::vector<View> views;
    for (size_t index = 0; found && index < found->size(); ++index)
      views.emplace_back(*verifier_, found->Get(index));
    return views;
  }

 private:
  template <typename T>
  const T* pointer(uint16_t field) const {
    require(table_->VerifyOffset(*verifier_, field));
    return table_->GetPointer<const T*>(field);
  }
  template <typename T>
  const flatbuffers::Vector<T>* list(uint16_t field) const {
    const auto* found = pointer<flatbuffers::Vector<T>>(field);
    require(verifier_->VerifyVector(found));
    return found;
  }

  flatbuffers::Verifier* verifier_;
  const flatbuffers::Table* table_;
};

template <typename T>
const T& item(const std::vector<T>& items, size_t index) {
  require(index < items.size());
  return items[index];
}

FileTensor read_tensor(const View& view) {
  const auto type = view.number<uint8_t>(schema::tensor::type);
  FileTensor tensor{.name = view.text(schema::tensor::name),
                    .dtype = type < schema::types.size() ? schema::types.at(type) : DType::undefined,
                    .shape = view.numbers<int32_t, int64_t>(schema::tensor::shape),
                    .free_shape = view.numbers<int32_t, int64_t>(schema::tensor::free_shape)};
  if (tensor.free_shape.size() != tensor.shape.size()) tensor.free_shape = tensor.shape;
  if (const auto own = view.table(schema::tensor::quantization)) {
    tensor.quantization = {own->numbers<float>(schema::quantization::scales),
                           own->numbers<int64_t>(schema::quantization::zero_points)};
    tensor.quantization.zero_points.resize(tensor.quantization.scales.size());
  }
  return tensor;
}

Operator read_operator(const View& view, const std::vector<View>& codes,
                       const std::vector<FileTensor>& tensors) {
  const View& code = item(codes, view.number<uint32_t>(schema::op::code));
  Operator op{.op = static_cast<Op>(std::max<int32_t>(code.number<int8_t>(schema::code::short_number),
                                                      code.number<int32_t>(schema::code::number))),
              .inputs = view.numbers<int32_t>(schema::op::inputs),
              .outputs = view.numbers<int32_t>(schema::op::outputs),
              .custom = code.text(schema::code::custom)};
  for (auto* positions : {&op.inputs, &op.outputs}) {
    // That stands for an operand that is left out.
    std::erase(*positions, -1);
    for (const size_t position : *positions) require(position < tensors.size());
  }
  if (!op.outputs.empty()) op.name = tensors[op.outputs[0]].name;
  return op;
}

std::vector<FilePort> read_ports(const std::vector<int32_t>& positions, const std::vector<View>& names,
                                 const std::vector<FileTensor>& tensors) {
  std::vector<FilePort> ports;
  for (const int32_t position : positions) {
    ports.push_back({item(tensors, position).name, position});
    for (const View& entry : names) {
      if (entry.number<int32_t>(schema::entry::index) == position)
        ports.back().name = entry.text(schema::entry::name);
    }
  }
  return ports;
}

void apply_record(const std::string& text, File& file) {
  const auto record = nlohmann::json::parse(text);
  if (record.at("version") > schema::record_version) fail("a later Planish wrote it; upgrade to use it");
  file.metadata = record.at("metadata");
  for (const auto& [key, ports] : {std::pair{"inputs", &file.inputs}, {"outputs", &file.outputs}}) {
    for (size_t index = 0; index < ports->size(); ++index) {
      FilePort& port = (*ports)[index];
      port.source_type = dtype_from_onnx(record.at(key).at(index).at("onnx_type"));
      port.transposed = record[key][index].at("transposed");
      require(!port.transposed || file.tensors[port.tensor].shape.size() == 4);
    }
  }
  for (size_t index = 0; index < file.operators.size(); ++index) {
    std::string& name = file.operators[index].name;
    name = record.at("layers").value(std::to_string(index), name);
  }
}

File read_model(std::span<const std::byte> bytes) {
  const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
  if (bytes.size() < 8 || !flatbuffers::BufferHasIdentifier(start, schema::identifier))
    fail("it is not a .tflite file");
  // Weights past that size follow the tables.
  flatbuffers::Verifier verifier(start, std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  require(verifier.VerifyOffset<flatbuffers::uoffset_t>(0) != 0);
  const View model(verifier, flatbuffers::GetRoot<flatbuffers::Table>(start));
  const auto signatures = model.tables(schema::model::signatures);
  const auto names = [&](uint16_t field) {
    return signatures.empty() ? std::vector<View>{} : signatures[0].tables(field);
  };
  const View graph = item(model.tables(schema::model::graphs),
                          signatures.empty() ? 0 : signatures[0].number<uint32_t>(schema::signature::graph));
  File file;
  for (const View& view : graph.tables(schema::graph::tensors)) file.tensors.push_back(read_tensor(view));
  const auto codes = model.tables(schema::model::codes);
  for (const View& view : graph.tables(schema::graph::operators))
    file.operators.push_back(read_operator(view, codes, file.tensors));
  file.inputs = read_ports(graph.numbers<int32_t>(schema::graph::inputs), names(schema::signature::inputs),
                           file.tensors);
  file.outputs = read_ports(graph.numbers<int32_t>(schema::graph::outputs), names(schema::signature::outputs),
                            file.tensors);
  for (const View& entry : model.tables(schema::model::metadata)) {
    if (entry.text(schema::entry::name) != schema::record_name) continue;
    const View buffer =
        item(model.tables(schema::model::buffers), entry.number<uint32_t>(schema::entry::index));
    apply_record(buffer.text(schema::buffer::data), file);
  }
  return file;
}

}  // namespace

File decode(std::span<const std::byte> bytes, std::string_view label) {
  try {
    return read_model(bytes);
  } catch (const Error& error) {
    fail("cannot read '{}': {}", label, error.what());
  } catch (const nlohmann::json::exception& error) {
    fail("cannot read '{}': Planish's record in it is damaged: {}", label, error.what());
  }
}

}  // namespace planish::litert
