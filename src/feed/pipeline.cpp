#include "feed/pipeline.hpp"

#include <system_error>

#include "core/error.hpp"

namespace sparsesmith::feed {
namespace {

/// This is twice the size of the trainer's buffers, so that the last pool of a pass has about their size.
constexpr std::int64_t pool_positions = 1 << 21;
constexpr std::int64_t most_held = 3 * pool_positions;
/// A stream that keeps nothing of whole passes, over this many bytes, would never give a batch. A turn counts
/// for at least a thousandth of them.
constexpr std::int64_t most_barren_bytes = 16 << 20;

}  // namespace

Pipeline::Pipeline(const Stream& stream, const Progress& start, int threads)
    : stream_(stream),
      most_claimed_(most_held / std::min(threads, 8)),
      cursor_(start.cursor),
      gathered_(start),
      open_{std::make_shared<Progress>(start)} {
  if (const auto& chance = stream.settings().replay) draws_.emplace().chance_for_one = *chance;
  threads_.reserve(static_cast<std::size_t>(threads));
  try {
    while (std::ssize(threads_) < threads) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    // The process is at its limit of threads or memory, so fewer threads do the work.
    if (threads_.empty()) throw;
  }
}

Pipeline::~Pipeline() {
  const std::scoped_lock lock(mutex_);
  is_stopping_ = true;
  room_.notify_all();
}

bool Pipeline::has_room() const {
  if (tasks_.empty() && ready_.empty()) return true;
  return held_ < most_held && tasks_.size() < (draws_ ? 1 : lanes) && ready_.size() < lanes;
}

// Gives no task only when there will be no more.
std::vector<Pipeline::Task*> Pipeline::claim() {
  std::vector<Task*> claimed;
  const std::scoped_lock planning(planning_);
  std::unique_lock lock(mutex_);
  room_.wait(lock, [&] { return is_stopping_ || is_planned_ || has_room(); });
  std::int64_t set_aside = 0;
  while (claimed.size() < stream_.turns_at_once() && set_aside < most_claimed_ && !is_stopping_ &&
         !is_planned_ && has_room()) {
    lock.unlock();
    Task task;
    std::optional<Turn> turn;
    try {
      turn = stream_.plan(cursor_);
      task.after = cursor_;
    } catch (...) {
      task.failure = std::current_exception();
    }
    lock.lock();
    if (!turn || task.failure) {
      is_planned_ = task.is_done = true;
      if (task.failure) tasks_.push_back(std::move(task));
      gather();
      break;
    }
    task.turn = std::move(*turn);
    if (const auto& memories = gathered_.memories; !memories.empty())
      task.turn.memory = memories[static_cast<std::size_t>(task.turn.number) % memories.size()];
    held_ += task.expected =
        static_cast<std::int64_t>(kept_for_each_byte_ * static_cast<double>(task.turn.piece.size));
    set_aside += task.expected;
    if (!spare_parts_.empty()) {
      task.turn.kept = std::move(spare_parts_.back());
      spare_parts_.pop_back();
    }
    claimed.push_back(&tasks_.emplace_back(std::move(task)));
  }
  return claimed;
}

void Pipeline::work() {
  try {
    std::vector<std::vector<unsigned char>> buffers(stream_.turns_at_once());
    for (std::vector<Task*> tasks = claim(); !tasks.empty(); tasks = claim()) {
      std::exception_ptr failure;
      try {
        std::vector<Turn*> turns;
        for (Task* task : tasks)
          turns.emplace_back(&task->turn)->kept.reserve(static_cast<std::size_t>(task->expected * 9 / 8));
        stream_.take(turns, buffers, draws_ ? &*draws_ : nullptr);
        for (Turn* turn : turns) {
          if (turn->kept.capacity() > 2 * turn->kept.size()) turn->kept.shrink_to_fit();
        }
      } catch (...) {
        failure = std::current_exception();
      }
      const std::scoped_lock lock(mutex_);
      for (Task* task : tasks) {
        const Turn& turn = task->turn;
        held_ += std::ssize(turn.kept) - task->expected;
        if (turn.piece.size > 0) {
          const double density = static_cast<double>(turn.kept.size()) / static_cast<double>(turn.piece.size);
          kept_for_each_byte_ = std::max(density, (kept_for_each_byte_ + density) / 2);
        }
        task->is_done = true;
        task->failure = failure;
      }
      gather();
    }
  } catch (const std::bad_alloc&) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
    pool_ready_.notify_all();
  }
}

void Pipeline::gather() {
  for (; !failure_ && !tasks_.empty() && tasks_.front().is_done; tasks_.pop_front()) {
    failure_ = tasks_.front().failure;
    if (!failure_) add_to_pool(tasks_.front());
  }
  is_planned_ |= failure_ != nullptr;
  room_.notify_all();
  if (is_planned_ || !ready_.empty()) pool_ready_.notify_all();
}

void Pipeline::add_to_pool(Task& task) {
  Turn& turn = task.turn;
  gathered_.cursor = std::move(task.after);
  if (auto& memories = gathered_.memories; !memories.empty())
    memories[static_cast<std::size_t>(turn.number) % memories.size()] = turn.memory;
  barren_bytes_ =
      turn.kept.empty() ? barren_bytes_ + std::max(turn.bytes_passed, most_barren_bytes / 1000) : 0;
  open_bytes_ += turn.bytes_passed;
  open_.size += std::ssize(turn.kept);
  if (!turn.kept.empty()) open_.parts.push_back(std::move(turn.kept));

  const StreamSettings& settings = stream_.settings();
  const bool ends_pass = turn.bytes_left_in_pass == 0;
  if (ends_pass && settings.cycle && barren_bytes_ >= std::max(most_barren_bytes, stream_.bytes())) {
    failure_ = std::make_exception_ptr(Error(
        Failure::invalid_argument, text("no position of {} is left for rank {}{}", join(settings.paths, ", "),
                                        settings.rank, stream_.is_filtered() ? " after the filters" : "")));
  }
  // The rest of a pass joins this pool if it is too short to be shuffled well on its own.
  const bool is_full = open_.size >= (turn.bytes_left_in_pass < open_bytes_ / 2 ? 2 : 1) * pool_positions;
  if (ends_pass || is_full || !settings.shuffle) close_pool();
}

void Pipeline::close_pool() {
  if (open_.size > 0) ready_.push_back(std::move(open_));
  open_ = {std::make_shared<Progress>(gathered_)};
  open_bytes_ = 0;
}

std::optional<Pool> Pipeline::next(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto has_answer = [&] { return !ready_.empty() || failure_ || (is_planned_ && tasks_.empty()); };
  if (!deadline) {
    pool_ready_.wait(lock, has_answer);
  } else if (!pool_ready_.wait_until(lock, *deadline, has_answer)) {
    return std::nullopt;
  }
  if (ready_.empty() && failure_) std::rethrow_exception(failure_);
  if (ready_.empty()) return Pool{};
  Pool pool = std::move(ready_.front());
  ready_.pop_front();
  held_ -= pool.size;
  room_.notify_all();
  return pool;
}

void Pipeline::recycle(Pool pool) {
  const std::scoped_lock lock(mutex_);
  for (std::vector<Position>& part : pool.parts) spare_parts_.emplace_back(std::move(part)).clear();
}

}  // namespace sparsesmith::feed
