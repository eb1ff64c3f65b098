#include "runtime/litert/instance.h"

#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/parallel.h"
#include "runtime/litert/ports.h"
#include "runtime/text.h"

namespace planish::litert {
namespace {

// The library numbers them otherwise than a file does.
int32_t element_type(const FileTensor& tensor) {
  using enum DType;
  static const std::map<DType, int32_t> numbers{{float32, 1},  {int32, 2},   {uint8, 3},   {int64, 4},
                                                {boolean, 6},  {int16, 7},   {int8, 9},    {float16, 10},
                                                {float64, 11}, {uint64, 13}, {uint32, 16}, {uint16, 17}};
  if (!numbers.contains(tensor.dtype))
    fail("its port '{}' holds {} elements, which Planish cannot pass", tensor.name, to_string(tensor.dtype));
  return numbers.at(tensor.dtype);
}

std::string_view meaning_of(Status status) {
  static const std::map<Status, std::string_view> meanings{
      {1, "an argument is invalid"}, {2, "memory ran out"},        {3, "a kernel refused its operands"},
      {5, "it is not supported"},    {500, "the file is damaged"}, {501, "the file is damaged"},
      {504, "it does not compile"}};
  return meanings.contains(status) ? meanings.at(status) : "it failed";
}

}  // namespace

Instance::Instance(const Library& api, const File& file, std::span<const std::byte> bytes,
                   const SessionOptions& options)
    : api_(api),
      file_(file),
      model_(nullptr, api.DestroyModel),
      compiled_(nullptr, api.DestroyCompiledModel) {
  constexpr int cpu = 1;
  const auto create = [&](Owned& owner, auto function, auto... arguments) {
    Handle handle = nullptr;
    check(function(arguments..., &handle));
    owner.reset(handle);
  };
  // All instances share the environment, which has no lock of its own.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  create(model_, api.CreateModelFromBuffer, api.environment, bytes.data(), bytes.size());
  Owned settings(nullptr, api.DestroyOptions);
  create(settings, api.CreateOptions);
  check(api.SetOptionsHardwareAccelerators(settings.get(), cpu));
  const size_t threads = options.threads == 0 ? worker_count() : options.threads;
  for (const auto& [name, toml] :
       {std::pair{"xnnpack", fmt::format("num_threads = {}\n", threads)},
        {"runtime_options_string",
         fmt::format("enable_profiling = {}\nerror_reporter_mode = 2\n", options.profile)}}) {
    Handle opaque = nullptr;
    check(api.CreateOpaqueOptions(name, ::strdup(toml.c_str()), std::free, &opaque));
    check(api.AddOpaqueOptions(settings.get(), opaque));
  }
  create(compiled_, api.CreateCompiledModel, api.environment, model_.get(), settings.get());
  if (options.profile) check(api.CompiledModelGetProfiler(compiled_.get(), &profiler_));
}

void Instance::check(Status status) const {
  if (status == 0) return;
  char* messages = nullptr;
  if (compiled_) api_.CompiledModelGetErrorMessages(compiled_.get(), &messages);
  const Owned owner(messages, std::free);
  if (messages && *messages) fail("{}", split(messages, "\n")[0]);
  fail("{} (status {})", meaning_of(status), status);
}

Instance::Buffer Instance::make_buffer(const FilePort& port, const Shape& shape) const {
  constexpr int host_memory = 1;
  // XNNPACK's kernels read a little past the end.
  constexpr size_t spare_bytes = 128;
  const FileTensor& stored = file_.tensors[port.tensor];
  RankedType type{element_type(stored), {static_cast<uint32_t>(shape.size())}};
  if (shape.size() > type.layout.sizes.size()) fail("its port '{}' has over 8 axes", port.name);
  std::ranges::copy(shape, type.layout.sizes.begin());
  const size_t bytes = byte_size(stored.dtype, shape);
  Handle handle = nullptr;
  check(api_.CreateManagedTensorBuffer(api_.environment, host_memory, &type, bytes + spare_bytes, &handle));
  Owned owner(handle, api_.DestroyTensorBuffer);
  void* memory = nullptr;
  check(api_.GetTensorBufferHostMemory(handle, &memory));
  return {std::move(owner), stored.dtype, shape, {static_cast<std::byte*>(memory), bytes}};
}

void Instance::prepare(const Feed& stored) {
  std::vector<Buffer> inputs;
  for (const FilePort& port : file_.inputs) {
    const size_t index = inputs.size();
    const Shape& shape = stored[index].shape();
    const FileTensor& tensor = file_.tensors[port.tensor];
    if (tensor.free_shape != tensor.shape) {
      const std::vector<int> sizes(shape.begin(), shape.end());
      check(api_.CompiledModelResizeInputTensor(compiled_.get(), 0, index, sizes.data(), sizes.size()));
    }
    inputs.push_back(make_buffer(port, shape));
  }
  std::vector<Layout> layouts(file_.outputs.size());
  outputs_.clear();
  check(api_.GetCompiledModelOutputTensorLayouts(compiled_.get(), 0, layouts.size(), layouts.data(), true));
  for (const Layout& layout : layouts) {
    const auto sizes =
        std::span(layout.sizes).first(std::min<size_t>(layout.flags % 128, layout.sizes.size()));
    outputs_.push_back(make_buffer(file_.outputs[outputs_.size()], {sizes.begin(), sizes.end()}));
  }
  inputs_ = std::move(inputs);
}

// A tensor never changes and a run leaves its inputs alone, so a timing does not count their conversion.
void Instance::fill(const Feed& feed) {
  const auto is_same = [](const Tensor& a, const Tensor& b) {
    return a.bytes().data() == b.bytes().data() && a.shape() == b.shape();
  };
  if (!outputs_.empty() && std::ranges::equal(feed, filled_, is_same)) return;
  filled_.clear();
  Feed stored;
  for (const FilePort& port : file_.inputs) stored.push_back(to_stored(file_, port, feed[stored.size()]));
  if (outputs_.size() != file_.outputs.size() ||
      !std::ranges::equal(stored, inputs_, {}, &Tensor::shape, &Buffer::shape))
    prepare(stored);
  for (size_t index = 0; index < stored.size(); ++index)
    std::ranges::copy(stored[index].bytes(), inputs_[index].bytes.begin());
  filled_ = feed;
}

std::vector<Tensor> Instance::run(const Feed& feed) {
  fill(feed);
  std::vector<Handle> handles;
  for (const auto* buffers : {&inputs_, &outputs_}) {
    for (const Buffer& buffer : *buffers) handles.push_back(buffer.handle.get());
  }
  if (profiler_) check(api_.StartProfiler(profiler_));
  check(api_.RunCompiledModel(compiled_.get(), 0, inputs_.size(), handles.data(), outputs_.size(),
                              handles.data() + inputs_.size()));
  if (profiler_) record_profile();
  std::vector<Tensor> results;
  for (const Buffer& buffer : outputs_) {
    Tensor found = Tensor::empty(buffer.dtype, buffer.shape);
    std::ranges::copy(buffer.bytes, found.mutable_bytes().begin());
    results.push_back(from_stored(file_, file_.outputs[results.size()], found));
  }
  return results;
}

void Instance::record_profile() {
  int count = 0;
  check(api_.GetNumProfilerEvents(profiler_, &count));
  std::vector<ProfilerEvent> events(count);
  check(api_.GetProfilerEvents(profiler_, count, events.data()));
  auto& kernels = profiles_.emplace_back();
  for (const ProfilerEvent& event : events) {
    const double ms = static_cast<double>(event.elapsed_us) / 1000;
    if (event.kind == ProfilerEvent::delegate_kernel) kernels.push_back({event.tag, std::nullopt, ms});
    if (event.kind == ProfilerEvent::builtin_operator && event.graph == 0 &&
        event.node < file_.operators.size())
      kernels.push_back({event.tag, event.node, ms});
  }
}

}  // namespace planish::litert
