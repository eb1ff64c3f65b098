#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "data/dataset.h"

namespace planish {

/// Something that can be drawn: an image, a row, or a file that holds a batch.
struct Candidate {
  int64_t group = 0;  ///< Its class.
  size_t samples = 1;
};

/// The indices, ascending, of candidates with at most `limit` samples in all, but at least one candidate.
/// The groups take turns, and `seed` orders them and their members. A limit of 0 keeps all.
/// With `skip`, they are those that a limit of `skip + limit` keeps and one of `skip` does not: perhaps none.
std::vector<size_t> draw_samples(const std::vector<Candidate>& candidates, size_t limit, uint64_t seed,
                                 size_t skip = 0);

/// The draw that the options ask for. Throws if it is empty.
std::vector<size_t> draw_samples(const std::vector<Candidate>& candidates, const DataOptions& options);

}  // namespace planish
