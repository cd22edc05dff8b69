#include "feed/reader.hpp"

#include <unistd.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "feed/saved_state.hpp"

namespace sparsesmith::feed {
namespace {

/// A slice fits in the L2 cache while it is shuffled.
constexpr std::int64_t slice_positions = 4096;

Progress first_progress(const Stream& stream) {
  if (!stream.is_filtered()) return {stream.start()};
  if (stream.settings().replay) return {stream.start(), {FilterMemory()}};
  // Lanes that began with an empty memory would keep the wrong shares of piece counts. If all began with the
  // same settled memory, its sampling noise would bias millions of positions.
  const std::vector<FilterMemory> settled = stream.settled_memories();
  Progress progress{stream.start()};
  for (std::size_t lane = 0; lane < lanes; ++lane)
    progress.memories.push_back(settled[lane % settled.size()]);
  return progress;
}

}  // namespace

int reader_threads(int local_ranks) {
  // A launcher may have pinned each rank to its own part of the launcher's cores.
  const int own = usable_cores(), shared = std::max(own, usable_cores(getppid()));
  return std::max(1, std::min(own, shared / local_ranks) - 1);
}

Reader::Reader(StreamSettings settings, int threads)
    : stream_(std::move(settings)),
      threads_(std::min(threads, most_threads)),
      origin_(std::make_shared<Progress>(first_progress(stream_))) {}

Reader::~Reader() {
  drop_pipeline();
}

void Reader::drop_pipeline() {
  // A forked child has no threads to join, and they may have held the pipeline's locks.
  if (owner_ != getpid()) std::ignore = pipeline_.release();
  pipeline_.reset();
  pools_.clear();
  pooled_ = next_slice_ = slice_end_ = 0;
}

// Each part is shuffled already. A slice takes the same share of every part, and is shuffled again.
std::span<const Position> Reader::rest_of_slice() {
  const Pool& pool = pools_.front();
  if (!stream_.settings().shuffle)
    return std::span(pool.parts.front()).subspan(static_cast<std::size_t>(taken_));
  const std::int64_t slices = ceil_div(pool.size, slice_positions);
  for (; slice_end_ <= taken_; ++next_slice_) {
    slice_.clear();
    for (const std::vector<Position>& part : pool.parts) {
      const auto bound = [&](std::int64_t slice) { return part.begin() + std::ssize(part) * slice / slices; };
      slice_.insert(slice_.end(), bound(next_slice_), bound(next_slice_ + 1));
    }
    slice_end_ += std::ssize(slice_);
    Random random(random_for(stream_.settings(), Use::slice_order, pool.start->cursor.turn).next(),
                  static_cast<std::uint64_t>(next_slice_));
    shuffle(std::span(slice_), random);
  }
  return std::span(slice_).last(static_cast<std::size_t>(slice_end_ - taken_));
}

bool Reader::read(std::int64_t count, const Take& take, Pipeline::Deadline deadline) {
  if (!pipeline_ || owner_ != getpid()) {
    drop_pipeline();
    pipeline_ = std::make_unique<Pipeline>(stream_, *origin_, threads_);
    owner_ = getpid();
  }
  while (pooled_ - taken_ < count) {
    std::optional<Pool> pool = pipeline_->next(deadline);
    if (!pool) return false;
    if (pool->size == 0) break;
    pooled_ += pools_.emplace_back(std::move(*pool)).size;
  }
  for (count = std::min(count, pooled_ - taken_); count > 0;) {
    for (; taken_ >= pools_.front().size; pools_.pop_front()) {
      taken_ -= pools_.front().size;
      pooled_ -= pools_.front().size;
      next_slice_ = slice_end_ = 0;
      pipeline_->recycle(std::move(pools_.front()));
    }
    origin_ = pools_.front().start;
    const auto rest = rest_of_slice();
    const std::int64_t given = std::min(count, std::ssize(rest));
    take(rest.first(static_cast<std::size_t>(given)));
    taken_ += given;
    count -= given;
  }
  return true;
}

std::string Reader::state() const {
  return save_state(stream_, {*origin_, taken_});
}

void Reader::restore(std::string_view state) {
  Bookmark bookmark = load_state(stream_, state);
  drop_pipeline();
  origin_ = std::make_shared<Progress>(std::move(bookmark.origin));
  taken_ = bookmark.taken;
}

}  // namespace sparsesmith::feed
