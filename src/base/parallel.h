#pragma once

#include <cstddef>
#include <functional>

namespace planish {

/// The processors that this process may run on.
size_t worker_count();

/// Calls `body(index, worker)` for each index below `count`, starting them in order, on up to `workers`
/// threads. No two calls with the same `worker` overlap, and `worker` is below `workers`.
/// After a failure no further call starts, and the exception of the lowest index is rethrown.
/// A call from inside a body runs on that body's thread.
void parallel_for(size_t count, const std::function<void(size_t index, size_t worker)>& body,
                  size_t workers = worker_count());

}  // namespace planish
