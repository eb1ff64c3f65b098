#include "rewrite/evaluator.h"

#include "graph/fingerprint.h"
#include "graph/io.h"

namespace planish {

Evaluator evaluate_on(const Runtime& runtime) {
  constexpr size_t most_remembered_bytes = size_t{64} << 20;
  struct Memory {
    std::map<Digest, std::vector<Tensor>> results;
    size_t bytes = 0;
  };
  return [&runtime, memory = std::make_shared<Memory>()](const Model& model) {
    const Digest key = Fingerprints(model).of_model();
    if (const auto known = memory->results.find(key); known != memory->results.end()) return known->second;
    auto results = runtime.load(to_image(model), {.threads = 1, .optimize = false})->run({});
    size_t bytes = memory->bytes;
    for (const Tensor& result : results) bytes += result.bytes().size();
    if (bytes <= most_remembered_bytes) {
      memory->results[key] = results;
      memory->bytes = bytes;
    }
    return results;
  };
}

}  // namespace planish
