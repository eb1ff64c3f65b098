#include "runtime/tensorrt/exports.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "runtime/text.h"

namespace planish::tensorrt {
namespace {

using nlohmann::json;

double member(std::string_view line, std::string_view key) {
  const auto number = leading_number(between(line, fmt::format("\"{}\" : ", key)));
  if (!number) fail("trtexec wrote a row without {}: {}", key, line);
  return *number;
}

bool names_codes(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::any_of(std::array{"int8", "fp8", "e4m3", "i8i8"},
                             [&](const char* word) { return mentions(text, word); });
}

bool holds_codes(const json& tensor) {
  return std::ranges::any_of(std::array{"Format/Datatype", "Datatype", "DataType"},
                             [&](const char* key) { return names_codes(tensor.value(key, "")); });
}

// Fused layers are named after their nodes; 8.6 puts whole parts of the graph into one foreign node.
Layer layer_named(std::string_view name) {
  Layer layer{.name = std::string(name), .on_cpu = false};
  layer.converts = name.starts_with("Reformatting CopyNode");
  if (layer.converts) {
    layer.op = "Reformat";
    name = between(name, " to ");
  }
  const std::string_view foreign = between(name, "{ForeignNode[", "]}");
  for (const std::string_view node : foreign.empty() ? split(name, " + ") : split(foreign, "..."))
    layer.nodes.emplace_back(node);
  return layer;
}

LayerInfo::Entry read_entry(const json& given) {
  if (given.is_string()) return {layer_named(given.get<std::string>())};
  Layer layer = layer_named(given.at("Name").get<std::string>());
  layer.op = given.value("LayerType", "");
  layer.converts = layer.op == "Reformat";
  const std::string metadata = given.value("Metadata", "");
  const auto sources = split(metadata, "[ONNX Layer: ");
  if (sources.size() > 1) layer.nodes.clear();
  for (const std::string_view source : sources | std::views::drop(1))
    layer.nodes.emplace_back(source.substr(0, source.rfind(']')));
  // A layer with weights computes in their type, whatever it writes.
  std::optional<bool> has_integer_weights;
  for (const auto& [key, value] : given.items()) {
    if (key.ends_with("Weights") && value.is_object() && value.value("Count", int64_t{0}) > 0)
      has_integer_weights = names_codes(value.value("Type", ""));
  }
  const bool reads_codes = std::ranges::any_of(given.value("Inputs", json::array()), holds_codes);
  layer.integer = !layer.converts &&
                  has_integer_weights.value_or(reads_codes || names_codes(given.value("TacticName", "")));
  layer.is_opaque = layer.op == "Myelin";
  return {std::move(layer), std::ranges::any_of(given.value("Outputs", json::array()), holds_codes)};
}

}  // namespace

std::vector<double> read_times(std::string_view text, Clock clock) {
  std::vector<double> times;
  std::optional<double> last_end;
  for (const std::string_view line : split(text, "\n")) {
    if (!mentions(line, "{")) continue;
    const double end = member(line, "endD2hMs");
    times.push_back(clock == Clock::compute              ? member(line, "computeMs")
                    : clock == Clock::model || !last_end ? member(line, "latencyMs")
                                                         : end - *last_end);
    last_end = end;
  }
  if (times.empty() || !mentions(text, "]")) fail("trtexec's file of times is empty or cut short");
  return times;
}

// Names are not escaped, so the file need not be JSON.
Profile read_profile(std::string_view text) {
  Profile profile;
  for (const std::string_view line : split(text, "\n")) {
    const size_t name_end = line.rfind(R"(", "timeMs")");
    if (name_end != std::string_view::npos) {
      Layer& layer =
          profile.layers.emplace_back(layer_named(between(line.substr(0, name_end), R"("name" : ")")));
      layer.mean_ms = member(line.substr(name_end), "averageMs");
      layer.is_opaque = true;
    } else if (mentions(line, R"("count")")) {
      profile.runs = static_cast<size_t>(member(line, "count"));
    }
  }
  if (profile.runs == 0 || !mentions(text, "\n]")) fail("trtexec's profile is empty or cut short");
  return profile;
}

LayerInfo read_layer_info(std::string_view text) {
  try {
    const json file = json::parse(text);
    LayerInfo info;
    for (const json& layer : file.at("Layers")) {
      info.entries.push_back(read_entry(layer));
      info.entries.back().layer.is_opaque |= layer.is_string();
    }
    for (const json& tensor :
         file.value(file.contains("Bindings") ? "Bindings" : "I/O Tensors", json::array()))
      info.bindings.push_back(tensor.is_string() ? tensor : tensor.at("Name"));
    return info;
  } catch (const json::exception& error) {
    fail("cannot read TensorRT's layer info: {}", error.what());
  }
}

std::vector<Layer> join(const Profile& profile, const LayerInfo& info) {
  std::map<std::string_view, const Layer*> described;
  for (const LayerInfo::Entry& entry : info.entries) described[entry.layer.name] = &entry.layer;
  std::vector<Layer> layers;
  for (const Layer& timed : profile.layers) {
    const auto found = described.find(timed.name);
    layers.push_back(found == described.end() ? timed : *found->second);
    layers.back().mean_ms = timed.mean_ms;
  }
  return layers;
}

}  // namespace planish::tensorrt
