// A served table with its hottest rows on the device, and the others in pinned host memory that kernels read
// directly.
#include <algorithm>

#include "kernels/embedding/lookup/planning.hpp"
#include "kernels/embedding/prepared_table/ranking.hpp"
#include "serving/served_table.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t staging_bytes = 64 << 20, place_bytes = sizeof(unsigned);

/// Every place is on the device too, unless no row is.
std::int64_t rows_within(std::int64_t budget_bytes, const LookupProblem& problem) {
  return std::clamp<std::int64_t>((budget_bytes - place_bytes * problem.inputs) / row_bytes(problem), 0,
                                  problem.inputs);
}

/// Enough lookups to tell the rows near the boundary apart.
std::int64_t remembered_lookups(std::int64_t hot_rows, const LookupProblem& problem) {
  return hot_rows % problem.inputs == 0 ? 0 : std::clamp<std::int64_t>(64 * hot_rows, 1 << 20, 1 << 26);
}

class TieredTable final : public ServedTable {
 public:
  TieredTable(Runtime& runtime, const TableCall& sample, const RowSource& source, std::int64_t budget_bytes)
      : ServedTable(runtime, sample),
        row_bytes_(row_bytes(problem_)),
        hot_rows_(rows_within(budget_bytes, problem_)),
        recent_size_(remembered_lookups(hot_rows_, problem_)),
        tallies_(device_.allocate(16)),
        hot_(device_.allocate(hot_rows_ * row_bytes_)),
        cold_(device_.allocate_pinned((problem_.inputs - hot_rows_) * row_bytes_)),
        recent_(device_.allocate_pinned(recent_size_ * place_bytes)),
        device_places_(hot_rows_ > 0 ? device_.allocate(place_bytes * problem_.inputs) : nullptr) {
    choose(sample, {Route::built_in, {}, std::nullopt});
    // With no places on the device, the rows must keep their own order.
    places_ = places_by_frequency(
        hot_rows_ > 0 ? counts_of(sample) : std::vector<unsigned>(static_cast<std::size_t>(problem_.inputs)),
        hot_rows_);
    fill(source);
    start_afresh();
  }

  ~TieredTable() override { wait_quietly(); }

  TableStatistics statistics(bool reset) override {
    const std::unique_lock lock(mutex_);
    device_.synchronise();
    std::int64_t tallies[2] = {};
    device_.download(tallies, tallies_.get(), sizeof tallies, nullptr);
    if (reset) device_.fill(tallies_.get(), 0, 4);
    return {hot_rows_,
            hot_rows_ * row_bytes_ + (device_places_ ? place_bytes * problem_.inputs : 0),
            (problem_.inputs - hot_rows_) * row_bytes_ + recent_size_ * place_bytes,
            tallies[0],
            tallies[1],
            problem_.inputs - hot_rows_,
            tallies[0] - tallies[1]};
  }

  void rerank(const TableCall* sample) override {
    if (sample != nullptr) require_same_table(*sample);
    const std::unique_lock lock(mutex_);
    device_.synchronise();
    const std::vector<unsigned> counts =
        sample != nullptr ? counts_of(*sample) : count_lookups(recent(), problem_.inputs);
    std::vector<unsigned> rising = hottest_rows(counts), sinking = hot_rows_by_place();
    std::erase_if(rising, [&](unsigned row) { return places_[row] < cold_place; });
    std::ranges::stable_sort(sinking, {}, [&](unsigned row) { return counts[row]; });
    std::vector<std::pair<unsigned, unsigned>> trades;
    for (std::size_t i = 0;
         i < std::min(rising.size(), sinking.size()) && counts[rising[i]] > counts[sinking[i]]; ++i)
      trades.emplace_back(sinking[i], rising[i]);
    std::ranges::sort(trades, {}, [&](const auto& trade) { return places_[trade.first]; });
    auto next = trades.begin();
    rewrite_hot_rows(true, [&](std::int64_t first, std::int64_t count, char* rows) {
      for (; next != trades.end() && places_[next->first] < first + count; ++next) {
        char* hot = rows + (places_[next->first] - first) * row_bytes_;
        std::swap_ranges(hot, hot + row_bytes_, cold_row(next->second));
        std::swap(places_[next->first], places_[next->second]);
      }
    });
    start_afresh();
  }

 private:
  std::span<unsigned> recent() const {
    return {static_cast<unsigned*>(recent_.get()), static_cast<std::size_t>(recent_size_)};
  }
  char* cold_row(std::size_t row) const {
    return static_cast<char*>(cold_.get()) + (places_[row] - cold_place) * row_bytes_;
  }

  std::vector<unsigned> hot_rows_by_place() const {
    std::vector<unsigned> rows(static_cast<std::size_t>(hot_rows_));
    for (unsigned row = 0; row < places_.size(); ++row) {
      if (places_[row] < cold_place) rows[places_[row]] = row;
    }
    return rows;
  }

  /// Passes the device's rows through a buffer of bounded size, calling `edit(first, count, rows)` for each
  /// part.
  template <class Edit>
  void rewrite_hot_rows(bool keep, Edit edit) {
    const std::int64_t each = std::min(hot_rows_, ceil_div(staging_bytes, row_bytes_));
    std::vector<char> rows(static_cast<std::size_t>(each * row_bytes_));
    for (std::int64_t first = 0; first < hot_rows_; first += each) {
      const std::int64_t count = std::min(each, hot_rows_ - first);
      char* part = static_cast<char*>(hot_.get()) + first * row_bytes_;
      if (keep) device_.download(rows.data(), part, count * row_bytes_, nullptr);
      edit(first, count, rows.data());
      device_.upload(part, rows.data(), count * row_bytes_);
    }
  }

  /// The cold rows are read in the source's own order, which suits a file.
  void fill(const RowSource& source) {
    constexpr std::size_t most_copies = 1 << 18;
    std::vector<RowCopy> copies;
    const auto flush = [&] {
      source.read(copies);
      copies.clear();
    };
    for (unsigned row = 0; row < places_.size(); ++row) {
      if (places_[row] >= cold_place) copies.push_back({row, cold_row(row)});
      if (copies.size() == most_copies) flush();
    }
    flush();
    const std::vector<unsigned> hot = hot_rows_by_place();
    rewrite_hot_rows(false, [&](std::int64_t first, std::int64_t count, char* rows) {
      for (std::int64_t i = 0; i < count; ++i)
        copies.push_back({hot.data()[first + i], rows + i * row_bytes_});
      flush();
    });
  }

  void start_afresh() {
    if (device_places_) device_.upload(device_places_.get(), places_.data(), place_bytes * problem_.inputs);
    device_.fill(tallies_.get(), 0, 4);
    std::ranges::fill(recent(), ~0U);
  }

  void bind(PreparedTableArgs& args) override {
    args.weight.data = hot_.get();
    args.cold_rows.data = cold_.get();
    args.row_places.data = device_places_.get();
    args.tallies.data = tallies_.get();
    // A batch that does not fit before the end of the ring starts it over.
    const std::int64_t count = std::min<std::int64_t>(args.entries, recent_size_);
    const std::scoped_lock lock(ring_mutex_);
    if (recent_end_ + count > recent_size_) recent_end_ = 0;
    args.recent.data = recent().data() + recent_end_;
    args.recent.pitch = static_cast<unsigned>(count * place_bytes);
    recent_end_ += count;
  }

  const std::int64_t row_bytes_, hot_rows_, recent_size_;
  Buffer tallies_, hot_, cold_, recent_, device_places_;
  std::vector<unsigned> places_;
  std::mutex ring_mutex_;
  std::int64_t recent_end_ = 0;
};

}  // namespace

std::int64_t tiered_host_bytes(const LookupProblem& problem, std::int64_t budget_bytes) {
  const std::int64_t hot_rows = rows_within(budget_bytes, problem);
  return (problem.inputs - hot_rows) * row_bytes(problem) +
         (remembered_lookups(hot_rows, problem) + problem.inputs) * place_bytes;
}

std::unique_ptr<ServedTable> make_tiered_table(Runtime& runtime, TableCall sample, const RowSource& source,
                                               std::int64_t budget_bytes) {
  sample.problem.tiered = true;
  return std::make_unique<TieredTable>(runtime, sample, source, budget_bytes);
}

}  // namespace sparsesmith
