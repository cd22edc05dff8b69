#include "runtime/fork_guard.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>
#include <utility>

#include "core/clock.hpp"

namespace sparsesmith {
namespace {

constexpr std::chrono::microseconds polling_period{100};
/// The wait is bounded because the forking thread may hold something that a guarded thread needs: NVIDIA's
/// driver forks a helper while it starts.
constexpr double longest_wait_s = 30;

// These are atomics because a mutex or a condition variable would itself be left locked in the child.
std::atomic<int> guarded_threads = 0, waiting_forks = 0, generation = 0;
thread_local int depth = 0;

void enter() {
  for (++guarded_threads; waiting_forks > 0; ++guarded_threads) {
    --guarded_threads;
    while (waiting_forks > 0) std::this_thread::sleep_for(polling_period);
  }
}

int own_share() {
  return depth > 0 ? 1 : 0;
}

void before_fork() {
  ++waiting_forks;
  const double deadline = steady_seconds() + longest_wait_s;
  while (guarded_threads > own_share() && steady_seconds() < deadline)
    std::this_thread::sleep_for(polling_period);
}

void in_parent() {
  --waiting_forks;
}

void in_child() {
  waiting_forks = 0;
  guarded_threads = own_share();
  ++generation;
}

[[maybe_unused]] const int registered = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

ForkGuard::ForkGuard() {
  if (depth++ == 0) enter();
}

ForkGuard::~ForkGuard() {
  if (--depth == 0) --guarded_threads;
}

ForkGuard::Pause::Pause() : depth_(std::exchange(depth, 0)) {
  if (depth_ > 0) --guarded_threads;
}

ForkGuard::Pause::~Pause() {
  if (depth_ > 0) enter();
  depth = depth_;
}

int fork_generation() {
  return generation;
}

}  // namespace sparsesmith
