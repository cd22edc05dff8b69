#include "core/parallel.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

namespace sparsesmith {
namespace {

struct Loop {
  std::int64_t tasks;
  const std::function<void(std::int64_t)>* work;
  std::atomic<std::int64_t> next{0};
  std::atomic_flag failed{};
  std::exception_ptr failure{};

  void drain() noexcept {
    try {
      for (std::int64_t task = next++; task < tasks; task = next++) (*work)(task);
    } catch (...) {
      next = tasks;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
};

class Pool {
 public:
  /// False when another caller has the helpers.
  bool try_run(Loop& loop, int helpers) {
    std::unique_lock lock(mutex_);
    if (loop_ != nullptr) return false;
    try {
      for (; started_ < helpers; ++started_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      helpers = started_;  // The process is at its limit of threads or memory, so fewer threads do the work.
    }
    loop_ = &loop;
    wanted_ = helpers;
    lock.unlock();
    posted_.notify_all();
    loop.drain();
    lock.lock();
    wanted_ = 0;
    finished_.wait(lock, [this] { return working_ == 0; });
    loop_ = nullptr;
    return true;
  }

 private:
  [[noreturn]] void help() {
    std::unique_lock lock(mutex_);
    for (;;) {
      posted_.wait(lock, [this] { return wanted_ > 0; });
      --wanted_;
      ++working_;
      Loop* loop = loop_;
      lock.unlock();
      loop->drain();
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  Loop* loop_ = nullptr;
  int started_ = 0, wanted_ = 0, working_ = 0;
};

// Never destroyed: its threads may be asleep at exit, and after a fork they do not exist to be joined.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return std::max(1, CPU_COUNT(&allowed));
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void parallel_for(std::int64_t tasks, int threads, const std::function<void(std::int64_t)>& work) {
  Loop loop{tasks, &work};
  const int helpers = static_cast<int>(std::min<std::int64_t>(threads, tasks)) - 1;
  if (helpers <= 0 || !pool().try_run(loop, helpers)) loop.drain();
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace sparsesmith
