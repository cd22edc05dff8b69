#include "core/parallel.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <condition_variable>
#include <exception>
#include <filesystem>
#include <fstream>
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

std::atomic<int> thread_limit = INT_MAX;

}  // namespace

int cores_within_quota(const std::string& root, const std::string& group) {
  double cores = INT_MAX;
  const auto lower = [&](std::istream& quota_file, std::istream& period_file) {
    // A quota of "max" or -1 is no limit.
    if (double quota = 0, period = 0; quota_file >> quota && period_file >> period && quota > 0 && period > 0)
      cores = std::min(cores, std::ceil(quota / period));
  };
  for (std::filesystem::path folder = std::filesystem::path(group).relative_path();;
       folder = folder.parent_path()) {
    std::ifstream both(root / folder / "cpu.max"), quota(root / ("cpu" / folder) / "cpu.cfs_quota_us"),
        period(root / ("cpu" / folder) / "cpu.cfs_period_us");
    lower(both, both);
    lower(quota, period);
    if (folder.empty()) return static_cast<int>(cores);
  }
}

int usable_cores(int process) {
  static const int quota = [] {
    std::ifstream groups("/proc/self/cgroup");
    int cores = INT_MAX;
    for (std::string line; std::getline(groups, line);) {
      if (line.starts_with("0::") || line.find(":cpu,") != std::string::npos ||
          line.find("cpu:") != std::string::npos)
        cores = std::min(
            cores, cores_within_quota("/sys/fs/cgroup", line.substr(line.find(':', line.find(':') + 1) + 1)));
    }
    return cores;
  }();
  cpu_set_t allowed;
  const int cores = sched_getaffinity(process, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cores, 1, quota);
}

void limit_threads(int threads) {
  thread_limit = threads > 0 ? threads : INT_MAX;
}

void parallel_for(std::int64_t tasks, int threads, const std::function<void(std::int64_t)>& work) {
  Loop loop{tasks, &work};
  const int helpers = static_cast<int>(std::min<std::int64_t>({threads, tasks, thread_limit})) - 1;
  if (helpers <= 0 || !pool().try_run(loop, helpers)) loop.drain();
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace sparsesmith
