#include "kernels/embedding/embedding_collection/batches.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/parallel.hpp"

namespace sparsesmith {
namespace {

std::vector<std::int64_t> range_starts(const CollectionProblem& problem) {
  std::vector<std::int64_t> starts = feature_ranges(problem);
  starts.push_back(0);
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
  return starts;
}

/// Replaces each index by its slot in a hash table of `rows` slots. In a crowded table, indices share a slot.
void fold(std::span<std::int64_t> indices, std::uint64_t rows) {
  constexpr int most_probes = 16;
  std::vector<std::int64_t> holders(rows, -1);
  for (std::int64_t& index : indices) {
    std::uint64_t slot = (static_cast<std::uint64_t>(index) * 0x9e3779b97f4a7c15 >> 32) * rows >> 32;
    for (int probes = 0; probes < most_probes && holders[slot] != index && holders[slot] >= 0; ++probes)
      slot = (slot + 1) % rows;
    if (holders[slot] < 0) holders[slot] = index;
    index = static_cast<std::int64_t>(slot);
  }
}

}  // namespace

std::vector<std::int64_t> feature_ranges(const CollectionProblem& problem) {
  const CollectionShapes& shapes = problem.shapes();
  std::vector<std::int64_t> ranges;
  for (const TableShape& table : shapes.tables)
    ranges.insert(ranges.end(), static_cast<std::size_t>(table.features), table.rows);
  const bool fits = std::reduce(ranges.begin(), ranges.end()) <= largest_table_rows;
  // A table with no rows is tuned as one with a single row.
  for (std::int64_t& range : ranges)
    range = std::clamp<std::int64_t>(range, 1, largest_table_rows / (fits ? 1 : shapes.features));
  return ranges;
}

IndexRows samples_of(const CollectionProblem& problem, const FlatBatch& batch) {
  constexpr std::size_t most_entries = 1 << 22;
  const std::int64_t features = problem.shapes().features, bags = std::ssize(batch.offsets) - 1;
  require(bags % features == 0, "the batch has {} bags, which is not a multiple of the {} features", bags,
          features);
  require(batch.offsets.front() == 0 && std::ranges::is_sorted(batch.offsets) &&
              batch.offsets.back() <= std::ssize(batch.indices),
          "the offsets must start at 0, never fall, and stay within the {} indices", batch.indices.size());
  const std::vector<std::int64_t> starts = range_starts(problem);
  const std::vector<Feature> directory = problem.shapes().directory([](std::size_t, Feature&) {});
  const std::int64_t given = bags / features,
                     samples = problem.pools() ? given : ceil_div(batch.offsets.back(), features);
  // Without pooling, each feature's indices are dealt evenly to the launch's rows.
  const auto offset = [&](std::int64_t feature, std::int64_t sample) {
    const std::int64_t* own = batch.offsets.data() + feature * given;
    return problem.pools() ? own[sample] : own[0] + (own[given] - own[0]) * sample / samples;
  };
  IndexRows rows;
  std::vector<std::int32_t> row;
  for (std::int64_t sample = 0; sample < samples && rows.entries().size() < most_entries;
       ++sample, row.clear()) {
    for (std::int64_t f = 0; f < features; ++f) {
      const std::int64_t first = starts.data()[f], range = starts.data()[f + 1] - first,
                         limit = directory.data()[f].rows;
      for (std::int64_t entry = offset(f, sample); entry < offset(f, sample + 1); ++entry) {
        const std::int64_t index = batch.indices.data()[entry];
        require(index >= 0 && index < limit, "index {} of feature {} is out of range: its table has {} rows",
                index, f, limit);
        row.push_back(static_cast<std::int32_t>(first + index % range));
      }
    }
    rows.add_row(row);
  }
  return rows;
}

FoldedTables::FoldedTables(const CollectionProblem& problem) {
  // The tables stay several times as large as any L2 cache.
  constexpr std::int64_t most_elements = 1 << 26, fewest_rows = 64;
  const std::int64_t rows_each = std::min(2 * problem.bucket * problem.bag_length,
                                          std::max(fewest_rows, most_elements / problem.shapes().columns));
  directory = problem.shapes().directory([&](std::size_t table, Feature& feature) {
    feature.rows = static_cast<unsigned>(
        std::clamp<std::int64_t>(feature.rows, 1, rows_each * problem.shapes().tables[table].features));
    feature.weight = static_cast<std::uint64_t>(elements * problem.element_bytes());
    feature.moment = static_cast<std::uint64_t>(elements) * sizeof(float);
    feature.variance = static_cast<std::uint64_t>(variances) * sizeof(float);
    // A table with no rows has no keys of its own.
    feature.is_frozen = problem.shapes().tables[table].rows == 0 ? 1 : 0;
    elements += std::int64_t{feature.rows} * feature.width;
    variances += std::int64_t{feature.rows} * (problem.rule == RowRule::rowwise_adagrad ? 1 : feature.width);
  });
  for (Feature& feature : directory) feature.first_element = feature.moment / sizeof(float);
}

FlatBatch folded_batch(const CollectionProblem& problem, const FoldedTables& tables,
                       const IndexRows& samples) {
  const std::vector<std::int64_t> starts = range_starts(problem);
  const std::int64_t count = samples.rows();
  const auto for_each_entry = [&](auto visit) {
    std::int64_t room = std::min(count * problem.entries_per_row(), largest_entries);
    for (std::int64_t sample = 0; sample < count; ++sample) {
      for (const std::int32_t number : samples.row(sample)) {
        if (room-- == 0) return;
        const std::int64_t feature = std::ranges::upper_bound(starts, number) - starts.begin() - 1;
        visit(feature * count + sample, number - starts.data()[feature]);
      }
    }
  };
  FlatBatch batch{{},
                  std::vector<std::int64_t>(static_cast<std::size_t>(problem.shapes().features * count + 1))};
  for_each_entry([&](std::int64_t bag, std::int64_t) { ++batch.offsets.data()[bag + 1]; });
  std::partial_sum(batch.offsets.begin(), batch.offsets.end(), batch.offsets.begin());
  batch.indices.resize(static_cast<std::size_t>(batch.offsets.back()));
  std::vector<std::int64_t> next = batch.offsets, first_features{0};
  for_each_entry(
      [&](std::int64_t bag, std::int64_t index) { batch.indices.data()[next.data()[bag]++] = index; });
  const std::vector<TableShape>& shapes = problem.shapes().tables;
  for (const TableShape& table : shapes) first_features.push_back(first_features.back() + table.features);
  parallel_for(std::ssize(shapes), usable_cores(), [&](std::int64_t table) {
    const auto entry = [&](std::int64_t t) {
      return batch.indices.data() + batch.offsets.data()[first_features.data()[t] * count];
    };
    const unsigned rows = tables.directory.data()[first_features.data()[table]].rows;
    if (rows < shapes.data()[table].rows) fold({entry(table), entry(table + 1)}, rows);
  });
  return batch;
}

}  // namespace sparsesmith
