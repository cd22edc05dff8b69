#include "runtime/monitor.hpp"

#include <algorithm>
#include <numeric>

#include "core/trial.hpp"

namespace sparsesmith {

void Monitor::launch(const Executable& executable, const Args& args, void* stream, int period, bool is_miss) {
  const std::int64_t number = launches_.fetch_add(1, std::memory_order_relaxed) + 1;
  constexpr std::int64_t miss_period = 64;
  // Trainers capture within their first launches, so only those pay for the driver's capture query.
  if (is_miss && number <= miss_period && device_.is_capturing(stream)) ++captures_;
  // The first launch is slow for reasons of its own.
  if (period != 0 ? number % period != 0 : !is_miss || number % miss_period != 2) [[likely]] {
    return executable.launch(args, stream);
  }
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock() || device_.is_capturing(stream)) return executable.launch(args, stream);
  was_asked_ = was_asked_ || period != 0;
  collect();
  if (pending_rows_ >= 0) return executable.launch(args, stream);
  stopwatch_->start(stream);
  executable.launch(args, stream);
  stopwatch_->stop(stream);
  pending_rows_ = args.rows;
}

void Monitor::collect() {
  if (pending_rows_ < 0) return;
  const std::optional<double> time_us = stopwatch_->read();
  if (!time_us) return;
  times_us_.at(samples_ % kept) = static_cast<float>(*time_us);
  rows_.at(samples_ % kept) = static_cast<float>(std::exchange(pending_rows_, -1));
  ++samples_;
}

Monitor::Reading Monitor::read() {
  const std::scoped_lock lock(mutex_);
  collect();
  constexpr std::int64_t replays_of_a_capture = 1000;
  const std::size_t count = std::min(samples_, kept);
  return {launches_,
          static_cast<std::int64_t>(samples_),
          captures_ * replays_of_a_capture,
          was_asked_,
          std::accumulate(rows_.begin(), rows_.end(), 0.0) / std::max(1.0, static_cast<double>(count)),
          summarise(std::vector<double>(times_us_.data(), times_us_.data() + count)).time_us};
}

}  // namespace sparsesmith
