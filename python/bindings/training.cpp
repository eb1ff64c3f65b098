#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/unique_ptr.h>

#include "bindings.h"
#include "data/feed_list.h"
#include "graph_parts.h"
#include "runtime/tensorrt/trtexec.h"
#include "training/quantization.h"

namespace planish {
namespace {

template <typename T>
using Array = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using NodeNames = std::set<std::string>;

void def_numbers(nb::module_& module) {
  nb::class_<Histogram>(module, "Histogram")
      .def(nb::init<>())
      .def("add",
           [](Histogram& histogram, const Array<float>& values) {
             const nb::gil_scoped_release released;
             return histogram.add({values.data(), values.size()});
           })
      .def("merge", [](Histogram& histogram, const Array<int64_t>& counts, uint64_t zeros, float low,
                       float high) { histogram.merge({counts.data(), counts.size()}, zeros, {low, high}); });
  nb::class_<Encoding>(module, "Encoding")
      .def(nb::init<float, int, int, int>())
      .def_ro("scale", &Encoding::scale)
      .def_ro("zero_point", &Encoding::zero_point)
      .def_ro("first", &Encoding::first)
      .def_ro("last", &Encoding::last)
      .def("code", &Encoding::code);
  nb::class_<WeightGrid>(module, "WeightGrid")
      .def(nb::init<std::vector<float>, bool, int, int>())
      .def_ro("scales", &WeightGrid::scales)
      .def_ro("per_channel", &WeightGrid::per_channel)
      .def_ro("zero_point", &WeightGrid::zero_point)
      .def_ro("limit", &WeightGrid::limit);
  nb::class_<Scales>(module, "Scales")
      .def(nb::init<std::map<std::string, Encoding>, std::map<std::string, WeightGrid>>())
      .def_ro("activations", &Scales::activations)
      .def_ro("weights", &Scales::weights);
}

void def_quantization(nb::module_& module) {
  using Self = TrainableQuantization;
  nb::class_<Self>(module, "Quantization")
      .def_static("make",
                  [](const Model& model, const TrainingOptions& options) {
                    return interruptibly(
                        [&](Progress& progress) { return std::make_unique<Self>(model, options, progress); });
                  })
      .def_prop_ro("trainable", &Self::trainable)
      .def_prop_ro("signed",
                   [](const Self& self) { return self.arithmetic().activation_type == DType::int8; })
      .def_prop_ro("activation_sites", &Self::activation_sites)
      .def_prop_ro("weight_sites", &Self::weight_sites)
      .def_prop_ro("precisions", &Self::precisions)
      .def_prop_ro("decisions",
                   [](const Self& self) {
                     std::vector<std::tuple<std::string, std::string, std::string>> decisions;
                     for (const Decision& decision : self.decisions())
                       decisions.emplace_back(decision.id, to_string(decision.precision), decision.reason);
                     return decisions;
                   })
      .def("choose_scales",
           [](const Self& self, const std::map<std::string, const Histogram*>& histograms) {
             return interruptibly([&](Progress&) {
               StatisticsTable statistics;
               for (const auto& [name, histogram] : histograms) statistics[name] = histogram->statistics();
               return self.choose_scales(statistics);
             });
           })
      .def("recover",
           [](Self& self, std::vector<Feed> feeds) {
             const FeedList data(std::move(feeds));
             const auto [scales, methods, changed] =
                 interruptibly([&](Progress& progress) { return self.recover(data, progress); });
             return std::tuple(scales, to_string(methods), changed);
           })
      .def("build", [](const Self& self, const Scales& scales) {
        return interruptibly([&](Progress&) { return self.build(scales); });
      });
}

}  // namespace

void def_training(nb::module_& module) {
  def_numbers(module);
  nb::class_<TrainingOptions>(module, "TrainingOptions")
      .def(nb::init<std::string, Settings, int, int, NodeNames, NodeNames, NodeNames,
                    std::map<std::string, bool>>(),
           nb::arg("target"), nb::arg("settings"), nb::arg("activation_bits"), nb::arg("weight_bits"),
           nb::arg("float_inputs"), nb::arg("float_weights"), nb::arg("unscaled"), nb::arg("precisions"));
  nb::class_<ActivationSite>(module, "ActivationSite")
      .def_ro("tensor", &ActivationSite::tensor)
      .def_ro("source", &ActivationSite::source)
      .def_ro("readers", &ActivationSite::readers)
      .def_ro("fixed", &ActivationSite::fixed);
  nb::class_<WeightSite>(module, "WeightSite")
      .def_ro("layer", &WeightSite::layer)
      .def_ro("norm", &WeightSite::norm);
  def_quantization(module);
  module.def("finish_for_tensorrt", [](const Model& model, const std::string& version, Feed sample) {
    const FeedList data({std::move(sample)});
    return interruptibly([&](Progress& progress) {
      const Compiler compiler = *make_target("tensorrt", Processor::any, version).compiler;
      Deliverable finished = compiler.finish(model, compiler.large_tensors(model, data, progress), true);
      return std::pair(std::move(finished.model), tensorrt::build_flags({finished.precisions}));
    });
  });
  module.def("freeze", [](const Model& model) {
    return interruptibly([&](Progress& progress) { return freeze(model, progress); });
  });
}

}  // namespace planish
