#include "hub/benchmark.h"

#include "base/installation.h"
#include "base/transfers.h"
#include "deploy/engine_builder.h"
#include "deploy/graph_summary.h"
#include "deploy/summaries.h"
#include "device/queue/client.h"
#include "graph/io.h"
#include "http/crypto.h"
#include "hub/blank_weights.h"
#include "hub/execution.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

std::string best_target(Device& device) {
  try {
    return std::string(device.runtime("tensorrt").name());
  } catch (const Error&) {
    return std::string(default_target);
  }
}

// The hub is not trusted with where files go here.
Path note_of(const std::string& job) { return home_folder() / "jobs" / (job + ".json"); }

Json engine_note(const Path& engine, const EngineRecord& record) {
  return {{"format", "planish-job"},
          {"version", 1},
          {"engine", fs::absolute(engine).string()},
          {"record", to_json(record)}};
}

void keep_engine(const Path& file, const Path& destination, const std::optional<EngineRecord>& record) {
  if (!record) return copy_atomically(file, destination);
  const MappedFile bytes(file);
  save_engine(destination, Tensor::view(DType::uint8, {std::ssize(bytes.bytes())}, bytes.bytes(), nullptr),
              *record);
}

struct Prepared {
  Model model;
  JobRequest request;
};

Prepared prepare(Job& job, const BenchmarkOptions& options, Progress& progress) {
  if (job.target().converter)
    fail<UsageError>("`benchmark` is not for {}; `planish compile` and `planish profile` are",
                     job.plan().target);
  if (!is_quantized(job.model())) job.advance_to(Phase::lower);
  Prepared prepared{job.model(),
                    {.kind = "profile",
                     .runtime = job.target().runtime,
                     .measure = {.shapes = test_shapes(job.shapes()), .seconds = options.seconds},
                     .is_benchmark = true}};
  if (job.target().compiler) {
    EngineBuilder builder(job, nullptr, progress);
    builder.choose_shapes({});
    Deliverable finished = builder.finish({job.model()});
    prepared.model = std::move(finished.model);
    prepared.request.compile = {finished.precisions, builder.shapes()};
    prepared.request.measure.shapes = test_shapes(builder.shapes());
  }
  job.require_support(prepared.model);
  return prepared;
}

SentModel pack(Model model, bool with_weights, const Path& folder, JobFiles& files) {
  if (!with_weights) replace_weights(model);
  const auto saved = save_model(model, folder / "model.onnx",
                                with_weights ? SaveOptions{} : SaveOptions{.embedded_limit = 0});
  SentModel sent = files.add(Artifact(ModelFile{
      saved[0], {saved.begin() + 1, with_weights ? saved.end() : saved.begin() + 1}, model.label()}));
  // An entry says that the weights are made up, even if none was large enough for a file of its own.
  if (!with_weights)
    sent.withheld[saved.size() > 1 ? saved[1].filename().string() : "none"] =
        saved.size() > 1 ? fs::file_size(saved[1]) : 0;
  return sent;
}

Json run_directly(Job& job, const JobRequest& request, const JobFiles& files, Tracker& tracker,
                  const std::string& run, const Path& engine, const EngineRecord& record,
                  Progress& progress) {
  const TemporaryFolder folder;
  const auto fetch = [&](const std::string& digest) {
    write_file(folder.path() / digest, files.contents().at(digest));
    return folder.path() / digest;
  };
  Progress silent;
  try {
    JobOutcome outcome = execute(request, {job.device(), folder.path(), fetch, folder.path()}, progress);
    Batch batch;
    for (const Json& point : outcome.result["metrics"])
      batch.metrics.push_back({point["key"], point["value"]});
    for (const Json& tag : outcome.result["tags"]) batch.tags.emplace_back(tag["key"], tag["value"]);
    for (const std::string& name : outcome.outputs) {
      if (name == "model.engine") keep_engine(folder.path() / name, engine, record);
      if (name == "model.engine") outcome.result["engine"] = engine.string();
      tracker.log_artifact(run, folder.path() / name, name, progress);
    }
    tracker.log(run, batch, progress);
    tracker.end(run, "FINISHED", progress);
    return std::move(outcome.result);
  } catch (...) {
    tracker.end(run, progress.is_cancelled() ? "KILLED" : "FAILED", silent);
    throw;
  }
}

}  // namespace

std::string best_target(const std::string& device, Progress& progress) {
  return best_target(*open_agent(find_device(device), progress));
}

Json attach(const std::string& job, Path output, Progress& progress) {
  if (!is_hex(job, 32)) fail<UsageError>("'{}' is not the id of a job; `planish jobs` lists them", job);
  QueueClient hub(progress);
  const Json note = fs::exists(note_of(job)) ? Json::parse(read_file(note_of(job))) : Json::object();
  if (output.empty()) output = note.value("engine", job + ".engine");
  try {
    progress.begin("Waiting for the board");
    const Json found = hub.wait(job);
    Json result = found.at("result");
    const std::string run = found.at("run");
    result.update({{"job", job},
                   {"board", found.at("board")},
                   {"run", run},
                   {"url", run.empty() ? "" : fmt::format("{}/runs/{}", hub.url(), run)}});
    if (found.at("outputs").contains("model.engine")) {
      const Json& engine = found["outputs"]["model.engine"];
      const TemporaryFolder folder;
      progress.begin("Downloading the engine", engine.at("size"));
      hub.download(job, "model.engine", engine.at("digest"), "", folder.path() / "engine", progress);
      keep_engine(folder.path() / "engine", output,
                  note.contains("record") ? std::optional(record_from(note["record"])) : std::nullopt);
      result["engine"] = output.string();
    }
    return result;
  } catch (const Cancelled&) {
    progress.note(
        fmt::format("the job goes on; `planish jobs attach {0}` waits for it again, and `planish jobs cancel "
                    "{0}` ends it",
                    job));
    throw;
  }
}

Json benchmark(const BenchmarkOptions& options, Progress& progress) {
  const std::shared_ptr<Device> device = open_agent(find_device(options.job.device), progress);
  JobOptions job_options = options.job;
  job_options.device = device->settings().name;
  if (job_options.target.empty()) job_options.target = best_target(*device);
  job_options.compiles = true;
  Job job(job_options, progress, device);
  auto [model, request] = prepare(job, options, progress);
  const TemporaryFolder folder;
  JobFiles files;
  request.models = {pack(model, options.sends_weights, folder.path(), files)};
  parse_request(to_json(request));

  Tracker tracker;
  ExperimentOptions names = options.names;
  std::string stem = options.job.model.stem();
  std::ranges::replace_if(stem, [](unsigned char c) { return !std::isalnum(c) && c != '-'; }, '_');
  for (std::string* name : {&names.project, &names.baseline})
    *name = name->empty() ? stem.substr(0, 70) : *name;
  const Json opened =
      options.opened.empty() ? open_experiment(tracker, names, progress) : Json::parse(options.opened);
  const std::string run = opened.at("run");
  std::string name = opened.at("folder");
  std::ranges::replace(name, '/', '_');
  const Path engine =
      opened.value("engine", fmt::format("{}/{}.engine", opened["folder"].get<std::string>(), name));
  const EngineRecord record{model.signature(), request.measure.shapes};
  tracker.log(run, {.tags = {{"model_hash", job.plan().model_fingerprint}, {"target", job.plan().target}}},
              progress);
  tracker.log_text(run, to_text(summarize_graph(model)), "graph.json", progress);

  if (device->settings().scheme() != "hub") {
    Json result = run_directly(job, request, files, tracker, run, engine, record, progress);
    result.update({{"run", run}, {"url", opened.at("url")}});
    return result;
  }
  tracker.end(run, "SCHEDULED", progress);
  std::string id;
  try {
    id = QueueClient(progress).submit(
        {std::string(device->settings().host()), request, run, options.time_limit}, files, progress);
  } catch (...) {
    Progress silent;
    tracker.end(run, progress.is_cancelled() ? "KILLED" : "FAILED", silent);
    throw;
  }
  write_file(note_of(id), to_text(engine_note(engine, record)));
  progress.note(fmt::format("job {} is on the hub, and its result will be at {}", id,
                            opened.at("url").get<std::string>()));
  return options.waits ? attach(id, engine, progress)
                       : Json{{"job", id}, {"run", run}, {"url", opened["url"]}};
}

}  // namespace planish
