#include "tuner/compile_pool.hpp"

#include <system_error>

namespace sparsesmith {

CompilePool::CompilePool(Device& device, int threads, ActivityLog& activity)
    : device_(device), activity_(activity) {
  threads_.reserve(static_cast<std::size_t>(threads));
  try {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    return;  // The process is at its limit of threads or memory, so fewer threads compile.
  }
}

CompilePool::~CompilePool() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void CompilePool::work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return closing_ || !waiting_.empty(); });
    if (closing_) return;
    Job job = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    job.task();
  }
}

CompilePool::Compiles CompilePool::start(const Plan& plan, const Subject& subject) {
  return threads_.empty() ? Compiles() : enqueue(plan, subject);
}

bool CompilePool::has_backlog() {
  const std::scoped_lock lock(mutex_);
  return !waiting_.empty();
}

CompilePool::Compiles CompilePool::enqueue(const Plan& plan, const Subject& subject) {
  Compiles compiles;
  for (const Step& step : plan.steps) {
    std::string source = step.kernel.source();
    if (const auto known = results_.find(source); known != results_.end()) {
      compiles.push_back(known->second);
      continue;
    }
    std::packaged_task<Result()> task([this, kernel = step.kernel, subject] {
      activity_.begin(Activity::compile, subject);
      const std::shared_ptr<void> ends(nullptr, [&](void*) { activity_.end(Activity::compile, subject); });
      return std::make_shared<const Binary>(device_.compile(kernel));
    });
    compiles.push_back(results_[source] = task.get_future());
    const std::scoped_lock lock(mutex_);
    waiting_.push_back({std::move(source), std::move(task)});
    posted_.notify_one();
  }
  return compiles;
}

Loaded CompilePool::load(const Plan& plan, const Subject& subject) {
  const Compiles compiles = enqueue(plan, subject);
  for (; threads_.empty() && !waiting_.empty(); waiting_.pop_front()) waiting_.front().task();
  Binaries binaries;
  for (const auto& compile : compiles) binaries.push_back(compile.get());
  return {plan, binaries, device_.load(plan, binaries)};
}

void CompilePool::cancel_waiting() {
  const std::scoped_lock lock(mutex_);
  for (const Job& job : waiting_) results_.erase(job.source);
  waiting_.clear();
}

}  // namespace sparsesmith
