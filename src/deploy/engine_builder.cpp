#include "deploy/engine_builder.h"

#include <ranges>

#include "base/error.h"
#include "data/feed_list.h"
#include "deploy/build_record.h"
#include "deploy/layer_names.h"
#include "deploy/loading.h"
#include "graph/fingerprint.h"
#include "graph/io.h"

namespace planish {
namespace {

bool is_free(const Port& input) { return !input.type.dims || !fixed_shape(*input.type.dims); }

void widen(ShapeRange& range, const Shape& shape) {
  for (size_t axis = 0; axis < std::min(shape.size(), range.min.size()); ++axis) {
    range.min[axis] = std::min(range.min[axis], shape[axis]);
    range.max[axis] = std::max(range.max[axis], shape[axis]);
  }
}

ShapeRange batch_of_one(const Port& input) {
  Dims dims = input.type.dims.value_or(Dims(2));
  dims.at(0).size = std::max<int64_t>(dims[0].size, 1);
  const auto shape = fixed_shape(dims);
  if (!shape) {
    fail<UsageError>(
        "input '{0}' has free sizes, and an engine is built for a range of them: pass --shape "
        "{0}=MIN:OPT:MAX",
        input.name);
  }
  return {*shape, *shape, *shape, *shape};
}

}  // namespace

EngineBuilder::EngineBuilder(Job& job, const Dataset* samples, Progress& progress)
    : job_(job), samples_(samples), progress_(progress) {}

void EngineBuilder::choose_shapes(const std::vector<const Dataset*>& data) {
  constexpr size_t most_looked_at = 256;
  const Signature signature = job_.original().signature();
  const std::vector<Port>& inputs = signature.inputs;
  ShapeRanges given = job_.shapes();
  if (given.empty()) given = parse_shapes(recorded_shapes(signature.metadata), inputs);
  if (std::ranges::none_of(inputs, is_free)) return;
  ShapeRanges seen;
  for (const Dataset* part : data) {
    for (size_t index = 0; index < part->size(); index += 1 + part->size() / most_looked_at) {
      const Feed feed = part->feed(index);
      if (const std::string outside = outside_ranges(given, inputs, feed); !outside.empty())
        fail<UsageError>("the engine could not run '{}': {}, which --shape excludes", part->describe(index),
                         outside);
      for (size_t input = 0; input < inputs.size(); ++input) {
        const Shape& shape = feed[input].shape();
        widen(seen.try_emplace(inputs[input].name, shape, shape, shape, shape).first->second, shape);
      }
    }
  }
  for (const Port& input : inputs | std::views::filter(is_free)) {
    const bool is_given = given.contains(input.name);
    const ShapeRange& range = shapes_[input.name] = is_given                    ? given.at(input.name)
                                                    : seen.contains(input.name) ? seen.at(input.name)
                                                                                : batch_of_one(input);
    if (is_given) continue;
    job_.note(fmt::format("the engine takes '{}' as {}{}; --shape sets other sizes", input.name,
                          to_string(range.min), range.min == range.max ? "" : " to " + to_string(range.max)));
  }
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
