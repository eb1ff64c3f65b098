#pragma once

#include "deploy/samples.h"
#include "deploy/search.h"
#include "deploy/verification.h"

namespace planish {

/// The build that is delivered, with all that was measured of it.
struct Delivery {
  const Build* build;
  Placement placement;
  /// One or two sentences: why this build.
  std::string verdict;
  Assessment held_out;
  /// On the user's evaluation data.
  std::optional<Assessment> evaluation;
  bool evaluation_held_out = true;
  /// Of an engine's baseline, which is not exactly the float model, on the samples that are reported.
  std::optional<Assessment> baseline;
  /// The whole interval of the drop on the evaluation data is over the budget.
  bool contradicted = false;
  std::vector<Layer> profile;
  std::map<std::string, LayerCheck> checks;
  /// Builds that ranked higher, by name, with what ruled each out.
  std::map<std::string, std::string> rejected;
};

/// All of report.json but the sizes and names of the files; docs/report.md describes it.
Json make_report(const DeployOptions& options, const Bench& bench, const SampleParts& samples,
                 const Units& units, const SearchResult& search, const Delivery& delivery,
                 Progress& progress);

}  // namespace planish
