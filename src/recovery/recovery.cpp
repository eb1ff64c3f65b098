#include "recovery/recovery.h"

#include <fmt/ranges.h>

#include <ranges>

#include "base/error.h"
#include "data/subset.h"
#include "quant/calibrate.h"
#include "quant/qdq.h"
#include "recovery/refine.h"
#include "recovery/rescale.h"

namespace planish {
namespace {

constexpr auto method_names =
    std::to_array<std::string_view>({"equalize", "smooth", "clip", "round", "bias"});
constexpr size_t least_feeds = 8;

Split split_of(const Dataset& data) {
  Split split;
  for (size_t index = 0; index < data.size(); ++index)
    (index % 4 == 3 ? split.check : split.fit).push_back(index);
  return split;
}

class Maker {
 public:
  Maker(const Workshop& workshop, const Requests& requests, Recovery recovery, Progress& progress)
      : shop_(workshop),
        requests_(requests),
        wanted_(std::move(recovery)),
        progress_(progress),
        split_(split_of(workshop.data)),
        plain_(workshop.model, workshop.find_kernels(workshop.model), requests) {}

  Recipe make() {
    if (!wanted_.methods.empty() && shop_.data.size() < least_feeds) {
      const std::string shortage = fmt::format(
          "accuracy recovery needs at least {} feeds of calibration samples, and has {}: give more samples, "
          "or raise --samples",
          least_feeds, shop_.data.size());
      if (!wanted_.automatic) throw Error(shortage);
      progress_.note(shortage);
      wanted_ = {};
    }
    if (plain_.int8_layers().empty()) wanted_ = {};
    Recipe recipe = rescaled();
    fit_layers(recipe, {Method::clip, Method::round});
    // What this does to later layers shows in no single one, so it is a pass that the outputs decide on.
    fit_layers(recipe, {Method::bias});
    return recipe;
  }

 private:
  bool wants(Method method) const { return wanted_.methods.contains(method); }

  bool is_ruled_out(const Scaling& scaling) const {
    const auto is_unscaled = [&](const Node* node) {
      const Kernel* kernel = plain_.kernel_of(node);
      return node && shop_.unscaled.contains(kernel ? kernel->id() : node->name);
    };
    return std::ranges::any_of(scaling.group.members, [&](const Member& member) {
      return is_unscaled(member.tensor->producer) ||
             std::ranges::any_of(member.tensor->uses, is_unscaled, &Use::node);
    });
  }

  std::map<std::string, std::vector<float>> output_scales(const std::vector<Scaling>& scalings) const {
    std::map<std::string, std::vector<float>> found;
    for (const Scaling& scaling : scalings) {
      for (const Member& member : scaling.group.members) {
        if (member.source != Source::weights) continue;
        std::vector<float>& scales = found[plain_.kernel_of(member.tensor->producer)->id()];
        for (const size_t scale : member.scales) scales.push_back(scaling.scales[scale]);
      }
    }
    return found;
  }

  Recipe calibrated(const std::vector<Scaling>& scalings, const std::set<Method>& methods) const {
    std::vector<Scaling> applied;
    std::map<std::string, Range> limits;
    for (const Scaling& scaling : scalings) {
      if (!methods.contains(scaling.smooths() ? Method::smooth : Method::equalize)) continue;
      applied.push_back(scaling);
      limits.insert(scaling.limits.begin(), scaling.limits.end());
    }
    const auto model =
        std::make_shared<const Model>(applied.empty() ? shop_.model : rescale(plain_, applied));
    // Rescaled weights may no longer show why a layer was kept in float.
    Requests requests = requests_;
    for (const Kernel& kernel : plain_.kernels()) {
      if (kernel.role == Role::weighted) requests.try_emplace(kernel.id(), kernel.precision, kernel.reason);
    }
    Placement placement(*model, shop_.find_kernels(*model), requests);
    const Calibration calibration =
        calibrate(shop_.calibrator ? *shop_.calibrator : shop_.runtime, *model,
                  placement.tensors_to_calibrate(), shop_.data, shop_.cache, progress_);
    progress_.begin("Quantizing");
    Parameters parameters =
        choose_parameters(placement, calibration.statistics, shop_.scheme, shop_.arithmetic, limits);
    return {model, std::move(placement), std::move(parameters), {methods},
            {},    calibration.cached,   output_scales(applied)};
  }

  double loss_of(const Placement& placement, const Parameters& parameters) const {
    return shop_.loss(insert_qdq(placement, parameters, shop_.arithmetic, Purpose::simulation), split_.check);
  }

  // By more than the luck of a few dozen samples would make it.
  bool is_lower(double loss) const { return loss < 0.95 * *loss_; }

  Recipe rescaled() {
    if (!wants(Method::equalize) && !wants(Method::smooth)) return calibrated({}, {});
    // The plain build comes first, since calibration names a sample that is not finite.
    std::optional<Recipe> best = wanted_.automatic ? std::optional(calibrated({}, {})) : std::nullopt;
    auto scalings = choose_scalings(shop_.runtime, plain_, Subset(shop_.data, split_.fit), shop_.scheme,
                                    shop_.arithmetic, progress_);
    std::erase_if(scalings, std::bind_front(&Maker::is_ruled_out, this));
    std::set<Method> offered;
    for (const Scaling& scaling : scalings) {
      if (const Method method = scaling.smooths() ? Method::smooth : Method::equalize; wants(method))
        offered.insert(method);
    }
    if (!wanted_.automatic) return calibrated(scalings, offered);
    const auto attempt = [&](Method method) {
      if (!loss_) loss_ = loss_of(best->placement, best->parameters);
      std::set<Method> methods = best->recovery.methods;
      methods.insert(method);
      Recipe candidate = calibrated(scalings, methods);
      if (const double loss = loss_of(candidate.placement, candidate.parameters); is_lower(loss)) {
        loss_ = loss;
        best = std::move(candidate);
      }
    };
    std::ranges::for_each(offered, attempt);
    // The error that smoothing has removed may have hidden what equalizing does.
    if (offered.contains(Method::equalize) && best->recovery.methods == std::set{Method::smooth})
      attempt(Method::equalize);
    return std::move(*best);
  }

  // Each method has to help its own layer too.
  void fit_layers(Recipe& recipe, std::set<Method> methods) {
    std::erase_if(methods, [&](Method method) { return !wants(method); });
    if (methods.empty()) return;
    const RefineOptions options{methods.contains(Method::clip),
                                {methods.contains(Method::round), methods.contains(Method::bias),
                                 shop_.scheme.weights, shop_.arithmetic},
                                shop_.cache};
    std::map<std::string, double> ratios;
    Parameters parameters = recipe.parameters;
    try {
      ratios = refine(shop_.runtime, recipe.placement, parameters, shop_.data, split_, options, progress_);
    } catch (const Error& error) {
      if (!wanted_.automatic) throw;
      return progress_.note(fmt::format("the layers were not fitted one by one: {}", error.what()));
    }
    if (wanted_.automatic) {
      if (!loss_) loss_ = loss_of(recipe.placement, recipe.parameters);
      const double loss = loss_of(recipe.placement, parameters);
      if (!is_lower(loss)) return;
      loss_ = loss;
    }
    recipe.parameters = std::move(parameters);
    recipe.layer_snr_db = std::move(ratios);
    recipe.recovery.methods.merge(methods);
  }

  const Workshop& shop_;
  const Requests& requests_;
  Recovery wanted_;
  Progress& progress_;
  Split split_;
  Placement plain_;
  /// Of the best recipe so far, once it has been measured.
  std::optional<double> loss_;
};

}  // namespace

Recovery parse_recovery(std::string_view text) {
  using enum Method;
  if (text == "auto") return {{equalize, smooth, clip, round, bias}, true};
  Recovery recovery;
  if (text == "none") return recovery;
  for (const auto part : std::views::split(text, ',')) {
    const auto found = std::ranges::find(method_names, std::string_view(part.begin(), part.end()));
    if (found == method_names.end()) {
      fail<UsageError>("recovery '{}' is not auto, none, or some of: {}", text, fmt::join(method_names, ","));
    }
    recovery.methods.insert(static_cast<Method>(found - method_names.begin()));
  }
  return recovery;
}

std::string to_string(const Recovery& recovery) {
  if (recovery.automatic) return "auto";
  if (recovery.methods.empty()) return "none";
  const auto name = [](Method method) { return method_names.at(static_cast<size_t>(method)); };
  return fmt::format("{}", fmt::join(recovery.methods | std::views::transform(name), ","));
}

Recipe make_recipe(const Workshop& workshop, const Requests& requests, const Recovery& recovery,
                   Progress& progress) {
  return Maker(workshop, requests, recovery, progress).make();
}

}  // namespace planish
