#include "deploy/engine_builder.h"

#include "base/error.h"
#include "data/feed_list.h"
#include "deploy/build_record.h"
#include "deploy/build_shapes.h"
#include "deploy/layer_names.h"
#include "deploy/loading.h"
#include "graph/fingerprint.h"
#include "graph/io.h"

namespace planish {

EngineBuilder::EngineBuilder(Job& job, const Dataset* samples, Progress& progress)
    : job_(job), samples_(samples), progress_(progress) {}

void EngineBuilder::choose_shapes(const std::vector<const Dataset*>& data) {
  shapes_ = choose_ranges(job_, data);
}

const std::set<std::string>& EngineBuilder::large_tensors(const Model& in_float) {
  const auto [entry, is_new] = large_.try_emplace(Fingerprints(in_float).of_model());
  if (!is_new) return entry->second;
  const auto& survey = job_.target().compiler->large_tensors;
  if (samples_) return entry->second = survey(in_float, *samples_, progress_);
  if (auto recorded = recorded_large_tensors(in_float.metadata)) return entry->second = std::move(*recorded);
  try {
    const FeedList noise({random_feed(in_float.signature().inputs, test_shapes(shapes_), 1, 32)});
    entry->second = survey(in_float, noise, progress_);
    job_.note("FP16's range was checked on noise alone; --calib checks it on your samples");
  } catch (const Error& error) {
    job_.note(fmt::format("FP16's range was not checked, since {}", error.what()));
  }
  return entry->second;
}

Deliverable EngineBuilder::finish(const Variant& variant) {
  const bool half = *job_.settings().half;
  const std::set<std::string> large =
      half ? large_tensors(variant.in_float ? *variant.in_float : variant.model) : std::set<std::string>{};
  Deliverable result = job_.target().compiler->finish(variant.model, large, half);
  if (half && samples_) record_large_tensors(result.model, large);
  record_shapes(result.model, job_);
  if (!result.note.empty() && std::ranges::count(job_.plan().notes, result.note) == 0) job_.note(result.note);
  return result;
}

Compiled EngineBuilder::compile(const Deliverable& deliverable) const {
  const Model& model = deliverable.model;
  job_.require_support(model);
  progress_.begin("Building an engine");
  const TemporaryFolder folder;
  const std::vector<Path> files = save_model(model, folder.path() / "model.onnx");
  try {
    return job_.runtime().compile({files[0], {files.begin() + 1, files.end()}, job_.original().label()},
                                  {deliverable.precisions, shapes_}, progress_);
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    const Node* node = LayerNames(model).mentioned_in(error.what());
    if (!node) throw;
    const bool is_own =
        node->made_by.empty() || std::ranges::count(node->sources, node->name) > 0 || node->sources.empty();
    fail("{} (in your model, that is '{}')", error.what(), is_own ? node->name : node->sources.back());
  }
}

std::vector<Path> EngineBuilder::save(const Path& engine, const Tensor& bytes,
                                      const Deliverable& source) const {
  return save_engine(engine, bytes, {source.model.signature(), test_shapes(shapes_)});
}

}  // namespace planish
