#include "runtime/onnxruntime/provider.h"

#include <fmt/ranges.h>

#include <ranges>

namespace planish::ort {
namespace {

constexpr std::string_view suffix = "ExecutionProvider";
constexpr uint32_t first_release_with_plugins = 23;

// "CUDAExecutionProvider" and "cuda" are the same.
std::string short_name(std::string_view name) {
  std::string lower(name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::vector<std::string> built_in_providers() {
  char** names = nullptr;
  int count = 0;
  check(api().GetAvailableProviders(&names, &count));
  std::vector<std::string> copies(names, names + count);
  check(api().ReleaseAvailableProviders(names, count));
  return copies;
}

std::span<const OrtEpDevice* const> devices() {
  const OrtEpDevice* const* list = nullptr;
  size_t count = 0;
  check(api().GetEpDevices(library().environment, &list, &count));
  return {list, count};
}

const OrtEpDevice* load_plugin(const std::string& file, const std::string& name) {
  if (library().release < first_release_with_plugins) {
    fail("a plugin provider needs ONNX Runtime 1.{} or later, and this is {}", first_release_with_plugins,
         library().version);
  }
  const size_t built_in = devices().size();
  try {
    // The runtime would take a relative path from its own folder.
    check(api().RegisterExecutionProviderLibrary(library().environment, name.c_str(),
                                                 std::filesystem::absolute(file).c_str()));
  } catch (const Failure& failure) {
    fail("ONNX Runtime cannot load the provider library '{}': {}", file, failure.what());
  }
  if (devices().size() == built_in)
    fail("the provider library '{}' finds no hardware that it can run on", file);
  return devices()[built_in];
}

std::string_view remedy(const std::string& name) {
  if (name == "cuda" || name == "tensorrt") return "run `pip install onnxruntime-gpu` in its place";
  if (name == "qnn") return "run `pip install onnxruntime-qnn`";
  return "install a build that has it, or name a plugin's library by --provider-library";
}

}  // namespace

Provider::Provider(const RuntimeSettings& settings) : options_(settings.provider_options) {
  const std::string wanted = short_name(settings.provider);
  if (wanted == "cpu") return;
  if (!settings.provider_library.empty()) {
    device_ = load_plugin(settings.provider_library, wanted.empty() ? "plugin" : settings.provider);
    name_ = api().EpDevice_EpName(device_);
    if (!wanted.empty() && wanted != short_name(name_))
      fail("the library '{}' has the provider {}, not '{}'", settings.provider_library, name_,
           settings.provider);
    return;
  }
  if (wanted.empty()) {
    if (!options_.empty()) fail("there are provider options, but no provider");
    return;
  }
  const std::vector<std::string> known = built_in_providers();
  const auto found = std::ranges::find(known, wanted, short_name);
  if (found == known.end()) {
    fail("ONNX Runtime {} has no provider '{}', only {}; {}", library().version, settings.provider,
         fmt::join(known | std::views::transform(short_name), ", "), remedy(wanted));
  }
  name_ = *found;
}

void Provider::add_to(OrtSessionOptions* session) const {
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : options_) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  const std::string kind = short_name(name_);
  if (device_) {
    check(api().SessionOptionsAppendExecutionProvider_V2(session, library().environment, &device_, 1,
                                                         keys.data(), values.data(), keys.size()));
  } else if (kind == "cuda" || kind == "tensorrt") {
    if (kind == "tensorrt") {
      const auto own = create(api().ReleaseTensorRTProviderOptions, api().CreateTensorRTProviderOptions);
      check(api().UpdateTensorRTProviderOptions(own.get(), keys.data(), values.data(), keys.size()));
      check(api().SessionOptionsAppendExecutionProvider_TensorRT_V2(session, own.get()));
      // What TensorRT leaves goes to CUDA, on the same card.
      keys.assign(options_.contains("device_id"), "device_id");
      if (!keys.empty()) values = {options_.at("device_id").c_str()};
    }
    const auto own = create(api().ReleaseCUDAProviderOptions, api().CreateCUDAProviderOptions);
    check(api().UpdateCUDAProviderOptions(own.get(), keys.data(), values.data(), keys.size()));
    check(api().SessionOptionsAppendExecutionProvider_CUDA_V2(session, own.get()));
  } else if (!kind.empty()) {
    // Older releases only know the short names, and spell these two in their own way.
    const std::string spelled = kind == "xnnpack"  ? "XNNPACK"
                                : kind == "webgpu" ? "WebGPU"
                                                   : name_.substr(0, name_.size() - suffix.size());
    check(api().SessionOptionsAppendExecutionProvider(session, spelled.c_str(), keys.data(), values.data(),
                                                      keys.size()));
  }
}

}  // namespace planish::ort
