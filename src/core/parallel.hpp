#pragma once

#include <cstdint>
#include <functional>

namespace sparsesmith {

/// The cores that this process may run on.
int usable_cores();

/// Calls `work(task)` for each task in [0, tasks) on up to `threads` threads, the caller's among them.
/// If a task throws, no more are started, and the first exception reaches the caller. The helper threads
/// outlive the call, and a forked child starts its own.
void parallel_for(std::int64_t tasks, int threads, const std::function<void(std::int64_t)>& work);

}  // namespace sparsesmith
