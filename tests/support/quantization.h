#pragma once

#include <gmock/gmock.h>

#include "graph/io.h"
#include "quant/calibrate.h"
#include "quant/qdq.h"
#include "support/models.h"
#include "targets/target.h"

namespace planish {

/// Seeded normal samples for a model whose inputs have fixed shapes.
class SeededData final : public Dataset {
 public:
  SeededData(const Model& model, size_t size) : inputs_(model.signature().inputs), size_(size) {}

  size_t size() const override { return size_; }
  Feed feed(size_t index) const override { return random_feed(inputs_, {}, 1, 1, 1000 + index); }
  size_t sample_count(size_t /*index*/) const override { return 1; }
  std::vector<int64_t> labels(size_t /*index*/) const override { return {}; }
  std::string describe(size_t index) const override { return std::to_string(index); }
  Digest fingerprint() const override { return Hasher().add(static_cast<int64_t>(size_)).digest(); }
  std::vector<Path> files() const override { return {}; }

 private:
  std::vector<Port> inputs_;
  size_t size_;
};

/// A model in text, as it is written, with the kernels that a target finds in it.
struct Quantizable {
  explicit Quantizable(std::string_view text, Processor processor = Processor::any,
                       std::string_view target_name = default_target)
      : target(make_target(target_name, processor)), model(normalized(text)) {
    Plan plan;
    Engine engine({}, plan);
    kernels = find_kernels(model, target.kernels, engine);
  }
  Quantizable(const Quantizable&) = delete;
  Quantizable& operator=(const Quantizable&) = delete;
  ~Quantizable() = default;

  Placement place(const Requests& requests = {}) const { return {model, kernels, requests}; }

  /// Checks that the result is valid ONNX.
  Model quantize(const Placement& placement, const Scheme& scheme = {}) const {
    Progress progress;
    const Arithmetic& arithmetic = target.description.arithmetic;
    const Calibration calibration = calibrate(onnxruntime(), model, placement.tensors_to_calibrate(),
                                              SeededData(model, 16), {}, progress);
    Model quantized = insert_qdq(
        placement, choose_parameters(placement, calibration.statistics, scheme, arithmetic), arithmetic);
    check_links(quantized);
    check_model(quantized);
    return quantized;
  }

  Target target;
  Model model;
  std::vector<Kernel> kernels;
};

}  // namespace planish
