#include "base/parallel.h"

#include <sched.h>

#include <atomic>
#include <mutex>
#include <taskflow/taskflow.hpp>

namespace planish {

size_t worker_count() {
  static const size_t count = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? static_cast<size_t>(CPU_COUNT(&allowed))
                                                                : std::thread::hardware_concurrency();
  }();
  return count;
}

void parallel_for(size_t count, const std::function<void(size_t, size_t)>& body, size_t workers) {
  thread_local bool nested = false;
  workers = std::min(workers, count);
  if (nested || workers <= 1) {
    for (size_t index = 0; index < count; ++index) body(index, 0);
    return;
  }

  std::atomic<size_t> next = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  size_t failed_index = count;
  // An executor per call leaves no threads behind, so the process can still fork, as data loaders do.
  tf::Executor executor(workers);
  for (size_t worker = 0; worker < workers; ++worker) {
    executor.silent_async([&, worker] {
      nested = true;
      for (size_t index = next++; index < count; index = next++) {
        try {
          body(index, worker);
        } catch (...) {
          next = count;
          const std::scoped_lock lock(failure_mutex);
          if (index < failed_index) {
            failed_index = index;
            failure = std::current_exception();
          }
        }
      }
    });
  }
  executor.wait_for_all();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace planish
