// Opens a data set as the JSON in its argument says, for the comparisons in tests/python.
// Prints what it found, and stacks the feeds in the file under "output".

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "data/array_writer.h"
#include "data/dataset.h"

namespace planish {
namespace {

// Each port is [name, ONNX's number for the type, dimensions], with -1 for a free dimension.
std::vector<Port> read_ports(const Json& json) {
  std::vector<Port> ports;
  for (const Json& port : json) {
    ports.push_back({port.at(0), {dtype_from_onnx(port.at(1)), to_dims(port.at(2).get<Shape>())}});
  }
  return ports;
}

DataOptions read_options(const Json& job) {
  DataOptions options{.source = job.at("source").get<std::string>(),
                      .classes = job.value("classes", ""),
                      .labels = job.value("labels", true),
                      .limit = job.value("limit", size_t{0})};
  options.preprocess.preset = job.value("preset", "");
  return options;
}

Json dump(const Json& job) {
  const Signature model{read_ports(job.at("inputs")), read_ports(job.at("outputs")),
                        job.value("metadata", Metadata{})};
  const auto data = open_dataset(read_options(job), model);
  std::vector<std::string> names;
  names.reserve(model.inputs.size());
  for (const Port& input : model.inputs) names.push_back(input.name);
  std::optional<ArrayWriter> writer;
  if (job.contains("output")) writer.emplace(job["output"].get<std::string>(), names);

  Json found{{"names", Json::array()}, {"labels", Json::array()}};
  for (size_t index = 0; index < data->size(); ++index) {
    const Feed feed = data->feed(index);
    if (writer) writer->append(feed);
    found["names"].push_back(data->describe(index));
    for (const int64_t label : data->labels(index)) found["labels"].push_back(label);
  }
  if (writer) writer->commit();
  return found;
}

}  // namespace
}  // namespace planish

int main(int count, char** arguments) {
  if (count != 2) return 2;
  try {
    fmt::print("{}", planish::to_text(planish::dump(planish::Json::parse(arguments[1]))));
  } catch (const planish::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
  return 0;
}
