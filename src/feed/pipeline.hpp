#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "feed/stream.hpp"

namespace sparsesmith::feed {

/// Turn t takes over the filters' memory from turn t - lanes, as if so many threads took the turns in
/// rotation. So at most this many turns are under way, and the real threads do not matter to the result.
inline constexpr std::size_t lanes = 512;
inline constexpr int most_threads = lanes / sources_at_once(Instructions::avx512);

/// All that decides the rest of a stream.
struct Progress {
  Cursor cursor;
  std::vector<FilterMemory>
      memories;  ///< There is one for each lane, one in a replay, and none without filters.
};

/// The positions that are shuffled together, in a part for each turn. A pool never spans two passes.
struct Pool {
  std::shared_ptr<const Progress> start;
  std::vector<std::vector<Position>> parts;
  std::int64_t size = 0;
};

/// Threads that take a stream's turns and gather them into pools. They sleep once they are far enough ahead.
class Pipeline {
 public:
  /// A wait without end has no deadline. The clock's last moment cannot stand in for that, since it overflows
  /// where libstdc++ converts it to the system clock.
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  Pipeline(const Stream& stream, const Progress& start, int threads);
  ~Pipeline();
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Gives the next pool, an empty one at the end of the stream, or nothing at the deadline. After the last
  /// pool before a failure, it throws that failure.
  std::optional<Pool> next(Deadline deadline);

  /// Takes a used pool's memory for later turns. Freeing it would stall the caller, and new memory would cost
  /// a page fault for each hundred positions.
  void recycle(Pool pool);

 private:
  struct Task {
    Turn turn;
    Cursor after;
    std::int64_t expected = 0;  ///< So many positions are set aside for it in `held_`.
    bool is_done = false;
    std::exception_ptr failure;
  };

  void work();
  std::vector<Task*> claim();
  bool has_room() const;
  void gather();
  void add_to_pool(Task& task);
  void close_pool();

  const Stream& stream_;
  const std::int64_t most_claimed_;  ///< One thread sets at most about so many positions aside at once.

  std::mutex
      planning_;  ///< It guards the cursor while a thread waits for the disk, and comes before `mutex_`.
  Cursor cursor_;

  std::mutex mutex_;
  std::condition_variable room_, pool_ready_;
  std::deque<Task> tasks_;
  Progress gathered_;
  Pool open_;
  std::deque<Pool> ready_;
  std::vector<std::vector<Position>> spare_parts_;
  std::int64_t open_bytes_ = 0, barren_bytes_ = 0, held_ = 0;
  double kept_for_each_byte_ = 0.5;
  bool is_planned_ = false, is_stopping_ = false;
  std::exception_ptr failure_;

  std::optional<TrainersDraws> draws_;  ///< A replay has one lane, so only one thread draws at a time.
  std::vector<std::jthread> threads_;
};

}  // namespace sparsesmith::feed
