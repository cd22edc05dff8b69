#include "kernels/embedding/embedding_collection/shapes.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <numeric>

#include "core/error.hpp"
#include "kernels/common/table_problem.hpp"

namespace sparsesmith {
namespace {

/// A sort's key has 32 bits, and its last value stands for no row.
constexpr std::int64_t most_rows = 0xfffffffe, most_features = 1 << 16;

std::atomic<const CollectionShapes*> newest = nullptr;

}  // namespace

CollectionShapes::CollectionShapes(std::vector<TableShape> given) : tables(std::move(given)) {
  require(!tables.empty(), "a collection needs at least one table");
  for (const TableShape& table : tables) {
    const auto require_within = [&](const char* what, std::int64_t value, std::int64_t least,
                                    std::int64_t most) {
      require(value >= least && value <= most, "table {} has {} {}; it may have from {} to {}",
              &table - tables.data(), value, what, least, most);
    };
    require_within("rows", table.rows, 0, largest_inputs);
    require_within("columns", table.width, 1, largest_width);
    require_within("features", table.features, 1, most_features);
    rows += table.rows;
    features += table.features;
    columns += table.features * table.width;
    widest = std::max(widest, table.width);
    common_divisor = std::gcd(common_divisor, table.width);
  }
  require(rows <= most_rows, "the tables have {} rows in all, and the limit is {}; use two collections", rows,
          most_rows);
  require(features <= most_features && columns <= largest_width,
          "the collection has {} features of {} columns in all, and the limits are {} and {}", features,
          columns, most_features, largest_width);
}

const CollectionShapes& CollectionShapes::of(std::size_t count,
                                             const std::function<TableShape(std::size_t)>& table) {
  for (const CollectionShapes* first = newest;;) {
    for (const CollectionShapes* known = first; known != nullptr; known = known->older_) {
      std::size_t same = 0;
      while (known->tables.size() == count && same < count && known->tables[same] == table(same)) ++same;
      if (same == known->tables.size()) return *known;
    }
    std::vector<TableShape> given(count);
    for (std::size_t i = 0; i < count; ++i) given[i] = table(i);
    std::unique_ptr<CollectionShapes> added(new CollectionShapes(std::move(given)));
    added->older_ = first;
    if (newest.compare_exchange_strong(first, added.get())) return *added.release();
  }
}

const CollectionShapes& CollectionShapes::parse(std::string_view list) {
  std::vector<TableShape> tables;
  for (const std::string& item : split(lower_case(list), ',')) {
    if (item.find_first_not_of(' ') == std::string::npos) continue;
    const std::vector<std::string> halves = split(item, '/');
    std::vector<std::string> words = split(halves.empty() ? "" : halves.front(), 'x');
    if (words.size() == 2) words.insert(words.begin(), "1");
    words.push_back(halves.size() == 2 ? halves.back() : "1");
    std::vector<std::int64_t> numbers(words.size());
    std::ranges::transform(words, numbers.begin(),
                           [](const std::string& word) { return parse_integer(word).value_or(-1); });
    require(
        halves.size() <= 2 && numbers.size() == 4 && std::ranges::min(numbers) >= 0 && numbers[0] >= 1,
        "'{}' is not a table; write ROWSxWIDTH, or COUNTxROWSxWIDTH for several, in whole numbers. Commas "
        "stand only between tables",
        excerpt(item));
    require(numbers[0] <= most_features - std::ssize(tables), "a collection may have {} tables at most",
            most_features);
    tables.insert(tables.end(), static_cast<std::size_t>(numbers[0]), {numbers[1], numbers[2], numbers[3]});
  }
  return of(tables.size(), [&](std::size_t i) { return tables[i]; });
}

std::string CollectionShapes::text() const {
  std::vector<std::string> items;
  for (auto table = tables.begin(); table != tables.end();) {
    const auto next =
        std::find_if(table, tables.end(), [&](const TableShape& other) { return other != *table; });
    const auto if_several = [](std::int64_t count, const std::string& word) { return count > 1 ? word : ""; };
    items.push_back(sparsesmith::text(
        "{}{}x{}{}", if_several(next - table, sparsesmith::text("{}x", next - table)), table->rows,
        table->width, if_several(table->features, sparsesmith::text("/{}", table->features))));
    table = next;
  }
  return join(items, ",");
}

std::vector<Feature> CollectionShapes::directory(
    const std::function<void(std::size_t, Feature&)>& complete) const {
  std::vector<Feature> all(static_cast<std::size_t>(features));
  Feature* next = all.data();
  unsigned first_row = 0, first_column = 0;
  unsigned long long first_element = 0;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    Feature feature{.rows = static_cast<unsigned>(tables[table].rows),
                    .width = static_cast<unsigned>(tables[table].width),
                    .first_row = first_row,
                    .first_element = first_element};
    first_row += feature.rows;
    complete(table, feature);
    if (feature.is_frozen == 0) first_element += 1ULL * feature.rows * feature.width;
    for (std::int64_t use = 0; use < tables[table].features; ++use) {
      feature.first_column = first_column;
      first_column += feature.width;
      *next++ = feature;
    }
  }
  return all;
}

}  // namespace sparsesmith
