#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace sparsesmith {

/// The cores that a process may run on, within this one's quota. Process 0 is this one.
int usable_cores(int process = 0);

/// The cores that the CPU quotas of a control group and its ancestors allow, in version 1 or 2 of cgroups.
int cores_within_quota(const std::string& root, const std::string& group);

/// Caps the threads of every `parallel_for` in the process; 0 lifts the cap.
void limit_threads(int threads);

/// Calls `work(task)` for each task in [0, tasks) on up to `threads` threads, the caller's among them.
/// If a task throws, no more are started, and the first exception reaches the caller. The helper threads
/// outlive the call, and a forked child starts its own.
void parallel_for(std::int64_t tasks, int threads, const std::function<void(std::int64_t)>& work);

}  // namespace sparsesmith
