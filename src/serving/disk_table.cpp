// A tiered table that leaves its coldest rows in their file. A lookup numbers the batch's distinct rows,
// stages those that are not hot on the device, and runs the tiered kernel on the numbers in place of the
// indices.
#include <malloc.h>

#include <deque>
#include <future>

#include "core/error.hpp"
#include "kernels/embedding/lookup/planning.hpp"
#include "runtime/fork_guard.hpp"
#include "serving/row_cache.hpp"
#include "serving/served_table.hpp"

namespace sparsesmith {
namespace {

constexpr std::size_t most_prefetched = 4;
/// Tallying, staging or ranking takes about this much host memory for each distinct row.
constexpr std::int64_t bytes_per_counted_row = 32;

/// The transfer buffer and the memory of recent lookups each get this much of the host's budget.
std::int64_t working_bytes(std::int64_t host_budget_bytes, std::int64_t most) {
  return std::min(host_budget_bytes / 16, most);
}
constexpr std::int64_t least_working_bytes = 64 << 10, most_transfer_bytes = 32 << 20,
                       most_recent_bytes = 512 << 20;

RowCache::Sizes sizes_within(const LookupProblem& problem, std::int64_t budget_bytes,
                             std::int64_t host_budget_bytes) {
  const std::int64_t bytes = row_bytes(problem), kept_bytes = bytes + RowCache::entry_bytes;
  const std::int64_t transfer_bytes = working_bytes(host_budget_bytes, most_transfer_bytes);
  const std::int64_t warm_bytes =
      host_budget_bytes - transfer_bytes - working_bytes(host_budget_bytes, most_recent_bytes);
  const std::int64_t hot_rows = std::min(budget_bytes / kept_bytes, problem.inputs);
  return {.table_rows = problem.inputs,
          .row_bytes = bytes,
          .hot_rows = hot_rows,
          .warm_rows = std::min(warm_bytes / kept_bytes, problem.inputs - hot_rows),
          .transfer_rows = std::max<std::int64_t>(1, std::max(transfer_bytes, least_working_bytes) / bytes)};
}

/// Passes the call's indices through a small buffer. If `numbered` is not null, it gets each valid index's
/// number, and every other index as it is, for the kernel to skip or to report.
template <class Index>
std::vector<CountedRow> tally_as(Device& device, const TableCall& call, void* numbered) {
  const std::int64_t entries = call.args.entries;
  std::vector<Index> part(static_cast<std::size_t>(std::min<std::int64_t>(entries, 1 << 16)));
  RowTally tally;
  for (std::int64_t first = 0; first < entries; first += std::ssize(part)) {
    part.resize(static_cast<std::size_t>(std::min(std::ssize(part), entries - first)));
    const std::int64_t bytes = std::ssize(part) * std::int64_t{sizeof(Index)};
    device.download(part.data(), elements<Index>(call.args.indices) + first, bytes, call.stream);
    for (Index& index : part) {
      if (index >= 0 && index < call.problem.inputs)
        index = static_cast<Index>(tally.add(static_cast<unsigned>(index)));
    }
    if (numbered != nullptr) device.upload(static_cast<Index*>(numbered) + first, part.data(), bytes);
  }
  return std::move(tally).finish();
}

class DiskTable final : public ServedTable {
 public:
  DiskTable(Runtime& runtime, const TableCall& sample, std::unique_ptr<RowSource> source,
            std::int64_t budget_bytes, std::int64_t host_budget_bytes)
      : ServedTable(runtime, sample),
        cache_(device_, std::move(source), sizes_within(problem_, budget_bytes, host_budget_bytes)),
        kernel_tallies_(device_.allocate(16)) {
    choose(sample, {Route::built_in, {}, std::nullopt});
    rank(tally(sample));
    recent_.resize(static_cast<std::size_t>(
                       std::max(working_bytes(host_budget_bytes, most_recent_bytes), least_working_bytes)) /
                   sizeof(CountedRow));
  }

  ~DiskTable() override { finish_prefetches(); }

  void look_up(TableCall& call) override {
    require_same_table(call);
    require_no_capture(call);
    const std::scoped_lock lock(calls_);
    return_heap(serve(call));
  }

  void prefetch(const TableCall& call) override {
    call.ordinal == cpu_ordinal ? require_same_shape(call) : require_same_table(call);
    require_no_capture(call);
    const auto distinct = std::make_shared<const std::vector<CountedRow>>(tally(call));
    const std::scoped_lock lock(calls_);
    forget_prefetches_of_parent();
    if (prefetched_.size() == most_prefetched) prefetched_.pop_front();
    // Each prefetch waits for the one before it, and then lets go of that one's rows.
    auto stage = [this, distinct, before = last_prefetch()]() mutable {
      if (before.valid()) std::exchange(before, {}).wait();
      return cache_.stage(*distinct);
    };
    prefetched_.push_back({distinct, std::async(std::launch::async, std::move(stage))});
  }

  TableStatistics statistics(bool reset) override {
    const std::scoped_lock lock(calls_);
    const RowCache::Sizes& sizes = cache_.sizes();
    TableStatistics found = reset ? std::exchange(counts_, {}) : counts_;
    found.device_rows = cache_.rows_in(RowCache::hot);
    found.host_rows = cache_.rows_in(RowCache::warm);
    found.device_bytes = sizes.hot_rows * sizes.row_bytes;
    found.host_bytes = (sizes.warm_rows + sizes.transfer_rows) * sizes.row_bytes;
    return found;
  }

  void rerank(const TableCall* sample) override {
    if (sample != nullptr) require_same_table(*sample);
    const std::scoped_lock lock(calls_);
    finish_prefetches();
    prefetched_.clear();  // Their places are those of the old ranking.
    rank(sample != nullptr ? tally(*sample) : recent_totals());
    std::ranges::fill(recent_, CountedRow{});
    counts_ = {};
  }

 private:
  struct Prefetch {
    std::shared_ptr<const std::vector<CountedRow>> distinct;
    std::shared_future<StagedRows> staged;
  };

  void require_no_capture(const TableCall& call) {
    require(call.ordinal == cpu_ordinal || !device_.is_capturing(call.stream),
            "a table with rows on disk reads its file for each batch, which a CUDA graph cannot do; look it "
            "up outside the graph");
  }

  std::vector<CountedRow> tally(const TableCall& call, void* numbered = nullptr) const {
    Device& device = *runtime_.open(call.ordinal, call.stream).device;
    return call.problem.index_type == IndexType::int64 ? tally_as<std::int64_t>(device, call, numbered)
                                                       : tally_as<std::int32_t>(device, call, numbered);
  }

  /// Gives about how much host memory it has borrowed.
  std::int64_t serve(TableCall& call) {
    const Buffer numbered = device_.allocate(call.args.entries * call.problem.index_bytes());
    std::vector<CountedRow> distinct = tally(call, numbered.get());
    const std::shared_future<StagedRows> staged = take_staged(distinct);

    PreparedTableArgs& args = call.args;
    const auto padding =
        std::ranges::find(distinct, static_cast<unsigned>(args.padding_index), &CountedRow::row);
    args.padding_index = padding == distinct.end() ? -1 : static_cast<int>(padding - distinct.begin());
    if (padding != distinct.end() && call.problem.pooling != Pooling::none) padding->lookups = 0;
    args.indices.data = numbered.get();
    args.cold_rows.data = staged.get().rows.get();
    args.row_places.data = staged.get().places.get();
    ServedTable::look_up(call);
    note(distinct, staged.get());
    // This download waits for the kernel, whose buffers are freed on return.
    std::int64_t unused = 0;
    device_.download(&unused, kernel_tallies_.get(), sizeof unused, call.stream);
    return std::ssize(distinct) *
           (bytes_per_counted_row + (ordinal_ == cpu_ordinal ? cache_.sizes().row_bytes : 0));
  }

  void rank(std::vector<CountedRow> counted) {
    const std::int64_t rows = std::ssize(counted) + cache_.sizes().hot_rows + cache_.sizes().warm_rows;
    cache_.keep_hottest(std::move(counted));
    return_heap(rows * bytes_per_counted_row);
  }

  /// The allocator would keep freed memory resident, which matters where it is large beside the budgets.
  void return_heap(std::int64_t freed_bytes) const {
    const RowCache::Sizes& sizes = cache_.sizes();
    if (freed_bytes >
        std::max<std::int64_t>(1 << 20, (sizes.hot_rows + sizes.warm_rows) * sizes.row_bytes / 32))
      malloc_trim(0);
  }

  /// A forked child lacks the threads that its parent's futures would wait for, even in their destructors.
  void forget_prefetches_of_parent() {
    if (std::exchange(generation_, fork_generation()) == fork_generation()) return;
    std::ignore = std::make_unique<std::deque<Prefetch>>(std::exchange(prefetched_, {})).release();
  }

  std::shared_future<StagedRows> last_prefetch() const {
    return prefetched_.empty() ? std::shared_future<StagedRows>() : prefetched_.back().staged;
  }

  void finish_prefetches() {
    forget_prefetches_of_parent();
    if (!prefetched_.empty()) prefetched_.back().staged.wait();
  }

  /// The result is ready, and holds any error of the source.
  std::shared_future<StagedRows> take_staged(const std::vector<CountedRow>& distinct) {
    forget_prefetches_of_parent();
    const auto same = std::ranges::find_if(prefetched_, [&](const Prefetch& own) {
      return std::ranges::equal(*own.distinct, distinct, {}, &CountedRow::row, &CountedRow::row);
    });
    std::shared_future<StagedRows> staged;
    if (same == prefetched_.end()) {
      finish_prefetches();
      staged = std::async(std::launch::deferred, [&] { return cache_.stage(distinct); });
    } else {
      staged = same->staged;
      prefetched_.erase(same);
    }
    staged.wait();
    return staged;
  }

  void note(const std::vector<CountedRow>& distinct, const StagedRows& staged) {
    for (std::size_t number = 0; number < distinct.size(); ++number) {
      const std::int64_t lookups = distinct[number].lookups;
      counts_.lookups += lookups;
      counts_.hits += staged.tiers[number] == RowCache::hot ? lookups : 0;
      counts_.host_hits += staged.tiers[number] == RowCache::warm ? lookups : 0;
      counts_.disk_reads += staged.tiers[number] == RowCache::on_disk ? 1 : 0;
      // Of a batch that would fill the ring, the rows that it names first are likeliest to be hot.
      if (number < recent_.size()) recent_[recent_end_++ % recent_.size()] = distinct[number];
    }
  }

  std::vector<CountedRow> recent_totals() const {
    RowTally totals;
    for (const auto& [row, lookups] : recent_) totals.add(row, lookups);
    return std::move(totals).finish();
  }

  void bind(PreparedTableArgs& args) override {
    args.weight.data = cache_.hot_rows();
    args.tallies.data = kernel_tallies_.get();
  }

  RowCache cache_;
  Buffer kernel_tallies_;  ///< The kernel counts here, but cannot tell warm rows from those on disk.
  std::mutex calls_;       ///< A prefetch's own thread never takes it.
  std::deque<Prefetch> prefetched_;
  int generation_ = fork_generation();
  TableStatistics counts_;
  std::vector<CountedRow> recent_;  ///< It is a ring of the latest batches' distinct rows.
  std::size_t recent_end_ = 0;
};

}  // namespace

std::unique_ptr<ServedTable> make_disk_table(Runtime& runtime, TableCall sample,
                                             std::unique_ptr<RowSource> source, std::int64_t budget_bytes,
                                             std::int64_t host_budget_bytes) {
  sample.problem.tiered = true;
  return std::make_unique<DiskTable>(runtime, sample, std::move(source), budget_bytes, host_budget_bytes);
}

}  // namespace sparsesmith
