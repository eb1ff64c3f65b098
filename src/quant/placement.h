#pragma once

#include "quant/kernel.h"

namespace planish {

/// A precision that the user, or the search, sets for a kernel.
struct Request {
  Precision precision;
  std::string reason;
  Half half = Half::none;
};

/// By kernel id.
using Requests = std::map<std::string, Request>;

/// Which kernels of a float model run in INT8, and so which tensors are quantized. Refers to the model.
///
/// Weighted kernels are INT8 unless asked otherwise. The others follow them: they are INT8 only where their
/// inputs are integers already and their results go on to an integer kernel. So whatever comes after the last
/// weights, such as a detector's decoding, stays in float, and so does an attention mask.
class Placement {
 public:
  Placement(const Model& model, std::vector<Kernel> kernels, const Requests& requests = {});

  const Model& model() const { return *model_; }
  const std::vector<Kernel>& kernels() const { return kernels_; }
  /// The weighted kernels that are INT8.
  std::vector<const Kernel*> int8_layers() const;
  /// Those, and the float ones with quantized weights.
  std::vector<const Kernel*> layers_with_integer_weights() const;
  /// The kernel that a node is part of, or null.
  const Kernel* kernel_of(const Node* node) const;

  /// Whether the value comes out of an integer kernel as integers, so that it has no float form.
  bool is_made_in_integers(const Value& value) const;
  /// Whether a use reads the value as integers.
  bool reads_integers(const Use& use) const;

  /// What the dynamic layers read, each once.
  Values dynamic_inputs() const;
  /// The tensors that are quantized, in the model's order.
  Values quantized_tensors() const;
  /// The tensor whose range decides that of `value`: itself, the one that moving kernels made it from, or a
  /// fused Concat of it.
  const Value& range_source(const Value& value) const;
  /// The distinct range sources of the quantized tensors.
  Values tensors_to_calibrate() const;

  std::vector<Decision> decisions() const;

 private:
  void find_nodes_before_weights();
  bool needs_float_result(const Kernel& kernel) const;
  void decide_weighted(const Requests& requests);
  void decide_followers(const Requests& requests);
  bool is_integer_already(const Value& value) const;
  void decide_fused(const Requests& requests);
  bool comes_from_integers(const Value& value) const;
  bool goes_to_integers(const Value& value) const;
  const Value* last_quantized_whole(const Value& part) const;
  const Value* joined_whole(const Value& part) const;

  const Model* model_;
  std::vector<Kernel> kernels_;
  std::unordered_map<const Node*, size_t> kernel_index_;
  std::unordered_set<const Node*> before_weights_;
};

/// The precision that a placement gives by itself with this reason; empty for the reason of a request.
std::optional<Precision> automatic_precision(std::string_view reason);

/// Requests float for the kernels that a glob matches: by the name of a node or group, as in the file or now,
/// or by main operator or kind of group. Throws if a glob matches nothing in the model.
Requests skip_requests(const Model& model, const std::vector<Kernel>& kernels,
                       const std::vector<std::string>& globs);

}  // namespace planish
