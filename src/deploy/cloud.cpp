#include "deploy/cloud.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/process.h"
#include "data/array_writer.h"
#include "deploy/loading.h"
#include "deploy/summaries.h"
#include "graph/io.h"
#include "runtime/litert/ports.h"
#include "runtime/packages.h"

namespace planish {
namespace {

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  return names;
}

// The service names the outputs as it likes, and keeps their order.
std::vector<Port> stored_outputs(const Signature& signature, const std::optional<litert::File>& file,
                                 const Json& names) {
  if (names.size() != signature.outputs.size())
    fail("the service gave {} outputs, and the model has {}", names.size(), signature.outputs.size());
  std::vector<Port> ports = signature.outputs;
  for (size_t index = 0; index < ports.size(); ++index) {
    ports[index].name = names[index];
    if (!file) continue;
    const litert::FileTensor& tensor = file->tensors[file->outputs[index].tensor];
    ports[index].type = {tensor.dtype, to_dims(tensor.free_shape)};
  }
  return ports;
}

}  // namespace

Json ask_cloud(const DeviceSettings& device, Json request, Progress& progress) {
  request["device"] = describe(device);
  request["device"]["address"] = device.address;
  progress.begin("Waiting for the cloud");
  // -P keeps a folder called planish in the working directory from being imported.
  Process child({python_program(), "-P", "-m", "planish.clouds", to_text(request)});
  size_t relayed = 0;
  const auto relay = [&] {
    const std::string notes = child.complaints(SIZE_MAX);
    for (size_t end = 0; (end = notes.find('\n', relayed)) != std::string::npos; relayed = end + 1)
      progress.note(notes.substr(relayed, end - relayed));
  };
  bool is_told = false;
  const Process::Result result = child.finish([&] {
    relay();
    if (progress.is_cancelled() && !std::exchange(is_told, true)) child.terminate();
  });
  relay();
  progress.throw_if_cancelled();
  Json reply = Json::parse(result.output, nullptr, false);
  if (!reply.is_object())
    fail("{} -m planish.clouds {}; PLANISH_PYTHON names the Python that has Planish", python_program(),
         result.ending());
  if (reply.value("is_usage", false)) throw UsageError(reply.at("error"));
  if (reply.contains("error")) throw Error(reply["error"]);
  return reply;
}

Json invoke_in_cloud(const DeviceSettings& device, const Path& artifact, DataOptions data_options,
                     const Path& output, Progress& progress) {
  if (output.extension() != ".npz" && output.extension() != ".npy")
    fail<UsageError>("a cloud's outputs go to a .npz or .npy file, unlike '{}'", output.string());
  const auto file = is_tflite(artifact)
                        ? std::optional(litert::decode(MappedFile(artifact).bytes(), artifact.string()))
                        : std::nullopt;
  const Signature signature = file ? litert::signature_of(*file) : load_model(artifact).signature();
  data_options.labels = false;
  const auto data = open_dataset(data_options, signature);
  refuse_to_overwrite(output, data->files());
  ArrayWriter results(output, names_of(signature.outputs));

  const TemporaryFolder folder;
  ArrayWriter inputs(folder.path() / "inputs.npz", names_of(signature.inputs));
  progress.begin("Preparing the samples", data->size());
  int64_t batch = 1;
  Json feeds = Json::array();
  for (size_t index = 0; index < data->size(); ++index) {
    Feed feed = data->feed(index);
    for (size_t input = 0; file && input < feed.size(); ++input)
      feed[input] = litert::to_stored(*file, file->inputs[input], feed[input]);
    if (feed.at(0).rank() > 0) batch = feed[0].shape()[0];
    inputs.append(feed);
    feeds.push_back(data->describe(index));
    progress.advance();
  }
  inputs.commit();
  const Path found = folder.path() / "outputs.npz";
  Json result = ask_cloud(device,
                          {{"do", "invoke"},
                           {"artifact", artifact.string()},
                           {"data", (folder.path() / "inputs.npz").string()},
                           {"output", found.string()},
                           {"batch", batch}},
                          progress);

  // They are read as the samples of a model that takes them.
  const auto rows = open_dataset({.source = found, .labels = false},
                                 {stored_outputs(signature, file, result.at("outputs"))});
  auto rows_left = static_cast<int64_t>(count_samples(*data));
  const bool has_row_each = count_samples(*rows) == data->size() * batch;
  for (size_t index = 0; index < rows->size() && (rows_left > 0 || !has_row_each); ++index) {
    std::vector<Tensor> outputs = rows->feed(index);
    const int64_t count = std::min(static_cast<int64_t>(rows->sample_count(index)), rows_left);
    rows_left -= count;
    for (size_t port = 0; port < outputs.size(); ++port) {
      if (file) outputs[port] = litert::from_stored(*file, file->outputs[port], outputs[port]);
      // The last feed was filled up with repeats.
      if (has_row_each && outputs[port].rank() > 0) outputs[port] = outputs[port].rows(0, count);
    }
    results.append(outputs);
  }
  results.commit();
  result.update({{"output", output.string()},
                 {"outputs", names_of(signature.outputs)},
                 {"samples", count_samples(*data)},
                 {"feeds", feeds}});
  return result;
}

}  // namespace planish
