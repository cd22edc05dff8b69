#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/embedding/embedding_collection/args.h"

namespace sparsesmith {

struct TableShape {
  std::int64_t rows, width;
  std::int64_t features;  ///< The runs of bags that name this table.

  bool operator==(const TableShape&) const = default;
};

/// The shapes of a collection's tables. A problem has a fixed size and a collection has any number of tables,
/// so the process keeps one copy of each list until it ends, and a problem points at that.
class CollectionShapes {
 public:
  /// Throws on a shape beyond the limits. A list that is already known costs no allocation and no lock.
  static const CollectionShapes& of(std::size_t count, const std::function<TableShape(std::size_t)>& table);
  /// Reads items of the form [COUNTx]ROWSxWIDTH[/FEATURES], with commas between them.
  static const CollectionShapes& parse(std::string_view list);
  std::string text() const;

  /// Gives a Feature for each feature, with the fields that follow from the shapes. `complete(table,
  /// feature)` sets the others, once for each table.
  std::vector<Feature> directory(const std::function<void(std::size_t, Feature&)>& complete) const;

  /// The mean width of the features.
  std::int64_t usual_width() const { return columns / features; }

  std::vector<TableShape> tables;
  std::int64_t rows = 0, features = 0;
  std::int64_t columns = 0;  ///< The sum of the features' widths.
  std::int64_t widest = 0;
  std::int64_t common_divisor = 0;  ///< Of all the widths.

 private:
  explicit CollectionShapes(std::vector<TableShape> given);

  const CollectionShapes* older_ = nullptr;
};

}  // namespace sparsesmith
