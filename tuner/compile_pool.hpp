#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tuner/activity.hpp"
#include "tuner/fixture.hpp"

namespace sparsesmith {

/// Compiles kernels in the background, each distinct one once, in the order asked. For use by one thread.
class CompilePool {
 public:
  /// With 0 threads nothing is compiled ahead: `load` does the work, so only one activity is ever open.
  CompilePool(Device& device, int threads, ActivityLog& activity);
  /// Waits only for the compiles under way.
  ~CompilePool();
  CompilePool(const CompilePool&) = delete;
  CompilePool& operator=(const CompilePool&) = delete;

  using Result = std::shared_ptr<const Binary>;
  using Compiles = std::vector<std::shared_future<Result>>;

  /// Gives the compiles that `load` would wait for.
  Compiles start(const Plan& plan, const Subject& subject);
  /// Whether any compile is waiting for a thread.
  bool has_backlog();
  /// Waits for the plan's kernels and loads them. Throws what the compiler or the device threw.
  Loaded load(const Plan& plan, const Subject& subject);
  /// Forgets the compiles that have not begun.
  void cancel_waiting();

 private:
  struct Job {
    std::string source;
    std::packaged_task<Result()> task;
  };

  Compiles enqueue(const Plan& plan, const Subject& subject);
  void work();

  Device& device_;
  ActivityLog& activity_;
  std::map<std::string, std::shared_future<Result>> results_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Job> waiting_;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace sparsesmith
