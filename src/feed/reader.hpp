#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "feed/pipeline.hpp"

namespace sparsesmith::feed {

/// Gives this rank's share of the cores, less one for the trainer itself.
int reader_threads(int local_ranks);

/// Gives a stream's positions in order. One thread at a time may use it. A forked child goes on from where
/// its parent stood, with threads of its own.
class Reader {
 public:
  /// It opens the files. The threads start with the first read.
  Reader(StreamSettings settings, int threads);
  ~Reader();
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  using Take = std::function<void(std::span<const Position>)>;

  /// Hands `count` positions to `take` in a few runs, or fewer at the end of the stream. Gives false, with
  /// nothing handed over, if they are not all there by the deadline.
  bool read(std::int64_t count, const Take& take, Pipeline::Deadline deadline = std::nullopt);

  /// Gives the bytes from which a reader of the same files and settings goes on with the next position.
  std::string state() const;
  void restore(std::string_view state);

 private:
  void drop_pipeline();
  /// Gives the positions of the first pool from number `taken_` to the end of their slice.
  std::span<const Position> rest_of_slice();

  Stream stream_;
  int threads_;
  /// The next position is number `taken_`, counted from this progress.
  std::shared_ptr<const Progress> origin_;
  std::int64_t taken_ = 0;

  std::unique_ptr<Pipeline> pipeline_;
  pid_t owner_ = 0;
  std::deque<Pool> pools_;
  std::int64_t pooled_ = 0;
  std::vector<Position> slice_;
  std::int64_t next_slice_ = 0, slice_end_ = 0;
};

}  // namespace sparsesmith::feed
