#include <chrono>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/output_folder.h"
#include "base/parallel.h"
#include "data/array_writer.h"
#include "deploy/build_record.h"
#include "deploy/commands.h"
#include "deploy/evaluation.h"
#include "deploy/profiling.h"
#include "deploy/summaries.h"
#include "graph/io.h"

namespace planish {
namespace {

// Planish's reader says more plainly than the runtime what is wrong with a file, and lists its weight files.
std::vector<Path> artifact_files(const Path& artifact) { return load_model(artifact).files; }

std::unique_ptr<Session> open_artifact(const Path& artifact, const SessionOptions& options) {
  try {
    return load_for_results(onnxruntime(), artifact, options);
  } catch (const Error&) {
    artifact_files(artifact);
    throw;
  }
}

Feed timing_feed(const Signature& signature, const std::string& given_shapes) {
  const std::string text = given_shapes.empty() ? recorded_shapes(signature.metadata) : given_shapes;
  const InputShapes shapes = usual_shapes(parse_shapes(text, signature.inputs));
  Feed feed = random_feed(signature.inputs, shapes, 1, 0);
  for (size_t index = 0; index < feed.size(); ++index) {
    const Port& input = signature.inputs[index];
    if (feed[index].size() == 0 && !fixed_shape(input.type.dims.value_or(Dims{}))) {
      fail("input '{}' has shape {}, and the time depends on it: pass --shape {}=DIMS", input.name,
           to_string(*input.type.dims), input.name);
    }
  }
  return feed;
}

double milliseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

// Hands each feed's outputs to `take`, in order, without the repeats that fill up a last batch.
void run_in_order(Session& session, const Dataset& data, Progress& progress,
                  const std::function<void(size_t, const std::vector<Tensor>&)>& take) {
  progress.begin("Running", data.size());
  const size_t round = worker_count() * 16;
  for (size_t first = 0; first < data.size(); first += round) {
    std::vector<std::vector<Tensor>> results(std::min(round, data.size() - first));
    const auto run_one = [&](size_t offset, size_t /*worker*/) {
      const Feed feed = data.feed(first + offset);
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
    parallel_for(results.size(), run_one);
    for (size_t offset = 0; offset < results.size(); ++offset) take(first + offset, results[offset]);
  }
}

}  // namespace

Json profile(const ProfileOptions& options, Progress& progress) {
  const auto& [artifact, device, threads] = options.run;
  require_device(device);
  if (options.method != "layerwise" && options.method != "model" && options.method != "wall") {
    fail<UsageError>("method '{}' is not one of: layerwise, model, wall", options.method);
  }
  progress.begin("Loading");
  const Runtime& runtime = onnxruntime();
  const auto start = std::chrono::steady_clock::now();
  const auto session = open_artifact(artifact, {.threads = threads});
  const double load_ms = milliseconds_since(start);
  const Feed feed = timing_feed(session->signature(), options.shape);
  const auto first_run = std::chrono::steady_clock::now();
  session->run(feed);
  const double first_run_ms = milliseconds_since(first_run);

  Json result{{"artifact", artifact.string()},
              {"runtime", fmt::format("{} {}", runtime.name(), runtime.version())},
              {"processor", processor_name()},
              {"threads", threads == 0 ? worker_count() : threads},
              {"method", options.method}};
  for (size_t index = 0; index < feed.size(); ++index)
    result["shapes"][session->signature().inputs[index].name] = feed[index].shape();
  result.update(
      to_json(time_sessions(std::array{session.get()}, feed, {.seconds = options.seconds}, progress)[0]));
  if (options.method == "wall") result.update({{"load_ms", load_ms}, {"first_run_ms", first_run_ms}});
  result["layers"] = to_json(options.method == "layerwise"
                                 ? profile_layers(runtime, artifact, feed, threads, options.seconds, progress)
                                 : std::vector<Layer>{});
  return result;
}

Json eval(const RunOptions& options, const DataOptions& data_options, const Path& reference,
          const MetricOptions& metric_options, Progress& progress) {
  require_device(options.device);
  progress.begin("Loading");
  const auto session = open_artifact(options.artifact, {.threads = 1});
  const auto reference_session = reference.empty() ? nullptr : open_artifact(reference, {.threads = 1});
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
  Json result{{"artifact", options.artifact.string()}};
  result.update(to_json(evaluate(metric, *session, reference_session.get(), *data, progress)));
  return result;
}

Json invoke(const RunOptions& options, const DataOptions& data_options, const Path& output,
            Progress& progress) {
  require_device(options.device);
  progress.begin("Loading");
  std::vector<Path> inputs = artifact_files(options.artifact);
  const auto session = open_artifact(options.artifact, {.threads = 1});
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
  return {
      {"output", output.string()}, {"outputs", names}, {"samples", count_samples(*data)}, {"feeds", samples}};
}

}  // namespace planish
