#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/output_folder.h"
#include "base/parallel.h"
#include "data/array_writer.h"
#include "deploy/cloud.h"
#include "deploy/commands.h"
#include "deploy/engine_file.h"
#include "deploy/evaluation.h"
#include "deploy/loading.h"
#include "deploy/profiling.h"
#include "deploy/summaries.h"
#include "graph/io.h"

namespace planish {
namespace {

// How every result starts.
Json where_run(const Path& artifact, Device& device, const Session& session, Progress& progress) {
  const Runtime& runtime = device.runtime(runtime_for(artifact));
  return {{"artifact", artifact.string()},
          {"device", describe(device, runtime, 1)},
          {"warnings", warn_of_fallback(runtime, session, progress)}};
}

// Hands each feed's outputs to `take`, in order, without the repeats that fill up a last batch.
void run_in_order(Session& session, const Dataset& data, Progress& progress,
                  const std::function<void(size_t, const std::vector<Tensor>&)>& take) {
  progress.begin("Running", data.size());
  const size_t round = worker_count() * 16;
  for (size_t first = 0; first < data.size(); first += round) {
    std::vector<std::vector<Tensor>> results(std::min(round, data.size() - first));
    const auto run_one = [&](size_t offset, const Feed& feed) {
      const auto samples = static_cast<int64_t>(data.sample_count(first + offset));
      const auto batched = std::ranges::find_if(feed, &Tensor::rank);
      const int64_t batch = batched == feed.end() ? 1 : batched->shape()[0];
      results[offset] = run_sample(session, data, first + offset, feed);
      for (Tensor& output : results[offset]) {
        if (samples < batch && output.rank() > 0 && output.shape()[0] == batch)
          output = output.rows(0, samples);
      }
      progress.advance();
    };
    for_each_feed(data, feed_range(first, first + results.size()), {&session}, run_one);
    for (size_t offset = 0; offset < results.size(); ++offset) take(first + offset, results[offset]);
  }
}

}  // namespace

Json eval(const RunOptions& options, const DataOptions& data_options, const Path& reference,
          const MetricOptions& metric_options, Progress& progress) {
  progress.begin("Loading");
  const Runnable artifact = find_artifact(options.artifact);
  const Runnable reference_file = reference.empty() ? Runnable{} : find_artifact(reference);
  const auto device = open_device_for(options.artifact, options.device, progress);
  auto session = load_for_results(*device, artifact, {.threads = 1});
  // A device that runs native files need not have ONNX Runtime.
  const auto here =
      is_native(options.artifact) && !is_native(reference) ? open_device("", progress) : nullptr;
  const auto reference_session =
      reference.empty() ? nullptr : load_for_results(here ? *here : *device, reference_file, {.threads = 1});
  if (reference_session && is_native(options.artifact)) {
    Signature ports = reference_session->signature();
    ports.metadata = session->signature().metadata;
    session = standing_for(std::move(session), ports);
  }
  Signature signature = session->signature();
  // Other tools drop the metadata that the float model has.
  if (reference_session) signature.metadata.merge(Metadata(reference_session->signature().metadata));
  const auto data = open_dataset(data_options, signature);
  if (!reference_session && !metric_options.score && !data->has_labels()) {
    fail("'{}' has no labels, so there is nothing to score: give labels, or a float model as --reference",
         data_options.source.string());
  }
  const Outputs sample =
      run_sample(reference_session ? *reference_session : *session, *data, 0, data->feed(0));
  const Metric metric = choose_metric(metric_options, signature, *data, sample);
  Json result = where_run(options.artifact, *device, *session, progress);
  result.update(to_json(evaluate(metric, *session, reference_session.get(), *data, progress)));
  return result;
}

Json invoke(const RunOptions& options, const DataOptions& data_options, const Path& output,
            Progress& progress) {
  if (const DeviceSettings settings = find_device(options.device); settings.is_in_cloud())
    return invoke_in_cloud(settings, options.artifact, data_options, output, progress);
  progress.begin("Loading");
  const Runnable artifact = find_artifact(options.artifact);
  std::vector<Path> inputs = artifact.file.weight_files;
  inputs.push_back(options.artifact);
  const auto device = open_device_for(options.artifact, options.device, progress);
  const auto session = load_for_results(*device, artifact, {.threads = 1});
  Json result = where_run(options.artifact, *device, *session, progress);
  DataOptions unlabelled = data_options;
  unlabelled.labels = false;
  const auto data = open_dataset(unlabelled, session->signature());
  std::ranges::copy(data->files(), back_inserter(inputs));
  std::vector<std::string> names;
  for (const Port& port : session->signature().outputs) names.push_back(port.name);
  Json samples = Json::array();
  for (size_t index = 0; index < data->size(); ++index) samples.push_back(data->describe(index));

  if (output.extension() == ".npz" || output.extension() == ".npy") {
    refuse_to_overwrite(output, inputs);
    ArrayWriter writer(output, names);
    run_in_order(*session, *data, progress, [&](size_t, const auto& outputs) { writer.append(outputs); });
    writer.commit();
  } else {
    if (std::filesystem::exists(output) && !std::filesystem::is_empty(output)) {
      fail("'{}' exists and is not an empty folder; choose another output, or a .npz file", output.string());
    }
    OutputFolder(output).commit([&](const Path& staging) {
      run_in_order(*session, *data, progress, [&](size_t index, const auto& outputs) {
        write_file(staging / fmt::format("{:06}.npz", index), encode_npz(names, outputs));
      });
    });
  }
  result.update({{"output", output.string()},
                 {"outputs", names},
                 {"samples", count_samples(*data)},
                 {"feeds", samples}});
  return result;
}

}  // namespace planish
