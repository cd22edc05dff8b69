#include "serving/row_cache.hpp"

#include "kernels/embedding/lookup/args.h"

namespace sparsesmith {

RowCache::RowCache(Device& device, std::unique_ptr<RowSource> source, const Sizes& sizes)
    : device_(device),
      source_(std::move(source)),
      sizes_(sizes),
      hot_(device.allocate(sizes.hot_rows * sizes.row_bytes)),
      warm_(device.allocate_pinned(sizes.warm_rows * sizes.row_bytes)),
      transfer_(device.allocate_pinned(sizes.transfer_rows * sizes.row_bytes)) {
  static_assert(sizeof(Entry) == entry_bytes);
  source_->expect_random_reads();
  directory_.reserve(static_cast<std::size_t>(sizes.hot_rows + sizes.warm_rows));
}

RowCache::Tier RowCache::tier_of(const Entry& entry) {
  return entry.place < cold_place ? hot : warm;
}

char* RowCache::warm_row(unsigned place) const {
  return static_cast<char*>(warm_.get()) + (place - cold_place) * sizes_.row_bytes;
}

std::int64_t RowCache::rows_in(Tier tier) const {
  return tier == on_disk ? sizes_.table_rows - std::ssize(directory_)
                         : std::ranges::count(directory_, tier, tier_of);
}

/// Gives as many rows as there is room for, the hottest first.
std::vector<CountedRow> RowCache::ranked(std::vector<CountedRow> counted) const {
  const auto room = static_cast<std::size_t>(sizes_.hot_rows + sizes_.warm_rows);
  std::ranges::sort(counted, {}, &CountedRow::row);
  const auto counted_as = [&](unsigned row) {
    const auto found = std::ranges::lower_bound(counted, row, {}, &CountedRow::row);
    return found != counted.end() && found->row == row ? *found : CountedRow{row, 0};
  };
  const auto is_kept = [&](unsigned row) {
    return std::ranges::binary_search(directory_, row, {}, &Entry::row);
  };
  // The sort is stable, so this order settles ties.
  std::vector<CountedRow> rows;
  rows.reserve(room + counted.size());
  for (const Tier tier : {hot, warm}) {
    for (const Entry& entry : directory_) {
      if (tier_of(entry) == tier) rows.push_back(counted_as(entry.row));
    }
  }
  std::ranges::copy_if(counted, std::back_inserter(rows),
                       [&](const CountedRow& own) { return own.lookups > 0 && !is_kept(own.row); });
  for (unsigned row = 0; rows.size() < room; ++row) {
    if (counted_as(row).lookups == 0 && !is_kept(row)) rows.push_back({row, 0});
  }
  std::ranges::stable_sort(rows, std::greater{}, &CountedRow::lookups);
  rows.resize(room);
  return rows;
}

/// Drops the tier's rows that are not wanted. Gives places to the wanted rows that it lacks, with rows and
/// places both ascending.
std::vector<RowCache::Entry> RowCache::make_room(Tier tier, std::span<CountedRow> wanted) {
  std::ranges::sort(wanted, {}, &CountedRow::row);
  std::erase_if(directory_, [&](const Entry& entry) {
    return tier_of(entry) == tier && !std::ranges::binary_search(wanted, entry.row, {}, &CountedRow::row);
  });
  const unsigned first_place = tier == hot ? 0 : cold_place;
  std::vector<bool> is_taken(wanted.size());
  for (const Entry& entry : directory_) {
    if (tier_of(entry) == tier) is_taken[entry.place - first_place] = true;
  }
  std::vector<Entry> arrivals;
  unsigned slot = 0;
  for (const CountedRow& own : wanted) {
    const auto found = std::ranges::lower_bound(directory_, own.row, {}, &Entry::row);
    if (found != directory_.end() && found->row == own.row && tier_of(*found) == tier) continue;
    while (is_taken[slot]) ++slot;
    arrivals.push_back({own.row, first_place + slot++});
  }
  return arrivals;
}

void RowCache::load_hot(std::span<const Entry> arrivals) {
  char* transfer = static_cast<char*>(transfer_.get());
  while (!arrivals.empty()) {
    const std::int64_t first = arrivals.front().place;
    std::vector<RowCopy> copies;
    std::int64_t bytes = 0;
    for (; !arrivals.empty() && arrivals.front().place - first < sizes_.transfer_rows;
         arrivals = arrivals.subspan(1)) {
      bytes = (arrivals.front().place - first + 1) * sizes_.row_bytes;
      copies.push_back({arrivals.front().row, transfer + bytes - sizes_.row_bytes});
    }
    char* part = static_cast<char*>(hot_.get()) + first * sizes_.row_bytes;
    // Rows that stay may lie between the arrivals.
    if (bytes > std::ssize(copies) * sizes_.row_bytes) device_.download(transfer, part, bytes, nullptr);
    source_->read(copies);
    device_.upload(part, transfer, bytes);
  }
}

void RowCache::load_warm(std::span<const Entry> arrivals) {
  std::vector<RowCopy> copies;
  for (const Entry& arrival : arrivals) {
    copies.push_back({arrival.row, warm_row(arrival.place)});
    if (std::ssize(copies) < sizes_.transfer_rows && &arrival != &arrivals.back()) continue;
    source_->read(copies);
    copies.clear();
  }
}

void RowCache::keep_hottest(std::vector<CountedRow> counted) {
  std::vector<CountedRow> wanted = ranked(std::move(counted));
  const auto hot_rows = static_cast<std::size_t>(sizes_.hot_rows);
  const std::vector<Entry> to_hot = make_room(hot, std::span(wanted).first(hot_rows));
  const std::vector<Entry> to_warm = make_room(warm, std::span(wanted).subspan(hot_rows));
  load_hot(to_hot);
  load_warm(to_warm);
  for (const std::vector<Entry>* arrivals : {&to_hot, &to_warm})
    directory_.insert(directory_.end(), arrivals->begin(), arrivals->end());
  std::ranges::sort(directory_, {}, &Entry::row);
}

StagedRows RowCache::stage(const std::vector<CountedRow>& distinct) const {
  // Rows are staged in the file's order, so that neighbours share a read.
  std::vector<std::uint64_t> order(distinct.size());
  for (std::size_t number = 0; number < order.size(); ++number)
    order[number] = std::uint64_t{distinct[number].row} << 32 | number;
  std::ranges::sort(order);
  StagedRows staged{
      .rows = nullptr, .places = nullptr, .tiers = std::vector<std::uint8_t>(distinct.size(), on_disk)};
  std::vector<unsigned> places(distinct.size());
  auto entry = directory_.begin();
  std::erase_if(order, [&](std::uint64_t key) {
    const auto row = static_cast<unsigned>(key >> 32), number = static_cast<unsigned>(key);
    if (entry != directory_.end() && entry->row < row)
      entry = std::ranges::lower_bound(entry, directory_.end(), row, {}, &Entry::row);
    if (entry == directory_.end() || entry->row != row) return false;
    places[number] = entry->place;
    return (staged.tiers[number] = tier_of(*entry)) == hot;
  });

  staged.rows = device_.allocate(std::ssize(order) * sizes_.row_bytes);
  char* transfer = static_cast<char*>(transfer_.get());
  std::vector<RowCopy> copies;
  for (std::int64_t first = 0; first < std::ssize(order); first += sizes_.transfer_rows) {
    const std::int64_t count = std::min(sizes_.transfer_rows, std::ssize(order) - first);
    copies.clear();
    for (std::int64_t i = 0; i < count; ++i) {
      const auto number = static_cast<unsigned>(order.data()[first + i]);
      char* to = transfer + i * sizes_.row_bytes;
      if (staged.tiers[number] == warm) {
        std::copy_n(warm_row(places[number]), sizes_.row_bytes, to);
      } else {
        copies.push_back({static_cast<unsigned>(order.data()[first + i] >> 32), to});
      }
      places[number] = cold_place + static_cast<unsigned>(first + i);
    }
    source_->read(copies);
    device_.upload(static_cast<char*>(staged.rows.get()) + first * sizes_.row_bytes, transfer,
                   count * sizes_.row_bytes);
  }
  const std::int64_t place_bytes = std::ssize(places) * std::int64_t{sizeof(unsigned)};
  staged.places = device_.allocate(place_bytes);
  if (place_bytes > 0) device_.upload(staged.places.get(), places.data(), place_bytes);
  return staged;
}

}  // namespace sparsesmith
