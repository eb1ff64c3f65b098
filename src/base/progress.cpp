#include "base/progress.h"

#include "base/error.h"

namespace planish {

void Progress::begin(std::string_view stage, size_t total) {
  throw_if_cancelled();
  const std::scoped_lock lock(mutex_);
  done_ = 0;
  total_ = total;
  on_begin(stage, total);
}

void Progress::advance(size_t steps) {
  throw_if_cancelled();
  const std::scoped_lock lock(mutex_);
  done_ = std::min(total_, done_ + steps);
  on_advance(done_, total_);
}

void Progress::note(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  on_note(text);
}

void Progress::throw_if_cancelled() const {
  if (cancelled_) throw Cancelled();
  if (std::chrono::steady_clock::now() >= end_) throw OutOfTime();
}

}  // namespace planish
