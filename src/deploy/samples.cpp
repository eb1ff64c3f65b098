#include "deploy/samples.h"

#include "base/error.h"
#include "deploy/summaries.h"

namespace planish {
namespace {

constexpr size_t usual_samples = 128;
constexpr size_t usual_feeds = 16;
constexpr size_t most_in_a_part = 256;

// Widens the draw until it has enough feeds, or all there are.
std::unique_ptr<Dataset> open_with_feeds(DataOptions options, const Signature& model, size_t feeds) {
  auto data = open_dataset(options, model);
  while (data->size() < feeds) {
    const size_t samples = count_samples(*data);
    const size_t per_feed = (samples + data->size() - 1) / data->size();
    options.limit = std::max(feeds * per_feed, 2 * options.limit);
    auto wider = open_dataset(options, model);
    if (count_samples(*wider) == samples) break;
    data = std::move(wider);
  }
  return data;
}

}  // namespace

std::unique_ptr<Dataset> open_calibration_data(const Job& job, DataOptions options) {
  const auto samples = job.settings().samples;
  options.labels = false;
  options.limit = samples.value_or(usual_samples);
  options.seed = job.settings().seed;
  return open_with_feeds(options, job.original().signature(), samples ? 1 : usual_feeds);
}

SampleParts split_samples(Job& job, DataOptions options) {
  constexpr size_t least_feeds = 8;
  const Signature signature = job.original().signature();
  const std::shared_ptr<const Dataset> wanted = open_calibration_data(job, options);
  options.seed = job.settings().seed;
  options.limit = 2 * (count_samples(*wanted) + most_in_a_part);
  std::shared_ptr<const Dataset> drawn;
  try {
    drawn = open_with_feeds(options, signature, 2 * usual_feeds);
  } catch (const Error& error) {
    if (!options.classes.empty()) throw;
    // Folders that are not classes are no reason to stop, as the search needs no labels.
    options.labels = false;
    drawn = open_with_feeds(options, signature, 2 * usual_feeds);
    job.note(fmt::format("the search goes without labels: {}", error.what()));
  }

  const size_t total = count_samples(*drawn);
  const auto requested = job.settings().samples;
  if (drawn->size() >= least_feeds) {
    job.set_samples(std::min(count_samples(*wanted), total / 2));
    SampleParts parts{open_calibration_data(job, options)};
    options.skip = count_samples(*parts.calibration);
    try {
      options.limit = std::min(most_in_a_part, (total - options.skip + 1) / 2);
      parts.search = open_dataset(options, signature);
      options.skip += count_samples(*parts.search);
      options.limit = most_in_a_part;
      parts.held_out = open_dataset(options, signature);
      return parts;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): one large file took the place of a whole part
    }
  }
  job.set_samples(requested);
  job.note(
      "there are too few feeds to split, so the same samples calibrate and judge; the drop on others may be "
      "larger");
  return {wanted, drawn, drawn, false};
}

}  // namespace planish
