#include "deploy/engine_file.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"

namespace planish {
namespace {

constexpr int format_version = 1;

Json ports_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) list.push_back({{"name", port.name}, {"onnx_type", port.type.dtype}});
  return list;
}

std::vector<Port> read_ports(const Json& list) {
  std::vector<Port> ports;
  for (const Json& port : list) ports.push_back({port.at("name"), {dtype_from_onnx(port.at("onnx_type"))}});
  return ports;
}

size_t position_of(const std::vector<Port>& ports, const std::string& name, std::string_view owner) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end()) {
    fail("the engine and the model differ: the {} has no '{}', only {}", owner, name,
         fmt::join(ports | std::views::transform(&Port::name), ", "));
  }
  return found - ports.begin();
}

class StandIn final : public Session {
 public:
  StandIn(std::unique_ptr<Session> engine, Signature model)
      : engine_(std::move(engine)), signature_(std::move(model)) {
    loading = engine_->loading;
    const Signature& own = engine_->signature();
    for (const Port& input : own.inputs) {
      inputs_.push_back(position_of(signature_.inputs, input.name, "model"));
      signature_.inputs[inputs_.back()].type.dims = input.type.dims;
    }
    for (Port& output : signature_.outputs) {
      outputs_.push_back(position_of(own.outputs, output.name, "engine"));
      output.type.dims = own.outputs[outputs_.back()].type.dims;
    }
  }

  const Signature& signature() const override { return signature_; }

  std::vector<Tensor> run(const Feed& feed) override {
    Feed own;
    for (const size_t input : inputs_) own.push_back(feed.at(input));
    const std::vector<Tensor> found = engine_->run(own);
    std::vector<Tensor> outputs;
    outputs.reserve(outputs_.size());
    for (const size_t output : outputs_)
      outputs.push_back(found.at(output).cast(signature_.outputs[outputs.size()].type.dtype));
    return outputs;
  }

  std::vector<Layer> layer_times(size_t warmup_runs) override { return engine_->layer_times(warmup_runs); }

 private:
  std::unique_ptr<Session> engine_;
  Signature signature_;
  /// For each of the engine's inputs, and for each of the model's outputs, its place in the other.
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
};

}  // namespace

bool is_engine(const Path& file) {
  return std::ranges::count(std::array{".engine", ".trt", ".plan"}, file.extension()) > 0;
}

Json to_json(const EngineRecord& record) {
  return {{"inputs", ports_json(record.signature.inputs)},
          {"outputs", ports_json(record.signature.outputs)},
          {"shapes", record.shapes},
          {"metadata", record.signature.metadata}};
}

EngineRecord record_from(const Json& json) {
  return {{read_ports(json.at("inputs")), read_ports(json.at("outputs")), json.at("metadata")},
          json.at("shapes")};
}

Path record_path(const Path& engine) { return engine.string() + ".json"; }

std::vector<Path> save_engine(const Path& engine, const Tensor& bytes, const EngineRecord& record) {
  OutputFile file(engine);
  file.write(bytes.bytes());
  file.flush();
  Json json{{"format", "planish-engine"},
            {"version", format_version},
            {"digest", Hasher().add(bytes.bytes()).digest().hex()}};
  json.update(to_json(record));
  write_file(record_path(engine), to_text(json));
  file.commit();
  return {engine, record_path(engine)};
}

std::optional<EngineRecord> load_record(const Path& engine) {
  const MappedFile bytes(engine);
  const Path path = record_path(engine);
  if (!std::filesystem::exists(path)) return std::nullopt;
  try {
    const Json json = Json::parse(read_file(path));
    if (!json.is_object() || json.value("format", "") != "planish-engine") return std::nullopt;
    if (json.at("version") > format_version) fail("a later Planish wrote it; upgrade to use it");
    if (json.at("digest") != Hasher().add(bytes.bytes()).digest().hex()) return std::nullopt;
    return record_from(json);
  } catch (const std::exception& error) {
    fail("cannot use '{}': {}", path.string(), error.what());
  }
}

std::unique_ptr<Session> standing_for(std::unique_ptr<Session> engine, const Signature& signature) {
  return std::make_unique<StandIn>(std::move(engine), signature);
}

}  // namespace planish
