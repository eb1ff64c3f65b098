#include "deploy/samples.h"

#include "base/error.h"
#include "deploy/quantization.h"
#include "deploy/summaries.h"

namespace planish {

SampleParts split_samples(Job& job, DataOptions options, Progress& progress) {
  constexpr size_t least_feeds = 8;
  constexpr size_t most_in_a_part = 256;
  const Signature signature = job.original().signature();
  options.seed = job.settings().seed;
  options.limit = 2 * (job.settings().samples + most_in_a_part);
  std::shared_ptr<const Dataset> drawn;
  try {
    drawn = open_dataset(options, signature);
  } catch (const Error& error) {
    if (!options.classes.empty()) throw;
    // Folders that are not classes are no reason to stop, as the search needs no labels.
    options.labels = false;
    drawn = open_dataset(options, signature);
    progress.note(fmt::format("the search goes without labels: {}", error.what()));
  }
  if (drawn->size() < least_feeds) {
    progress.note(fmt::format(
        "with under {} feeds of samples, the same ones calibrate and judge; the drop on others may be larger",
        least_feeds));
    return {open_calibration_data(job, options), drawn, drawn, false};
  }

  const size_t total = count_samples(*drawn);
  job.set_samples(std::min(job.settings().samples, total / 2));
  SampleParts parts{open_calibration_data(job, options)};
  options.skip = count_samples(*parts.calibration);
  options.limit = std::min(most_in_a_part, (total - options.skip + 1) / 2);
  parts.search = open_dataset(options, signature);
  options.skip += count_samples(*parts.search);
  options.limit = most_in_a_part;
  parts.held_out = open_dataset(options, signature);
  return parts;
}

}  // namespace planish
