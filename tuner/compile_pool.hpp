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

  void start(const Plan& plan, const Subject& subject);
  /// Waits for the plan's kernels and loads them. Throws what the compiler or the device threw.
  Loaded load(const Plan& plan, const Subject& subject);
  /// Forgets the compiles that have not begun.
  void cancel_waiting();

 private:
  using Result = std::shared_ptr<const Binary>;
  struct Job {
    std::string source;
    std::packaged_task<Result()> task;
  };

  void enqueue(const Plan& plan, const Subject& subject);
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
