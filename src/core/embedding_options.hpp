// The part of a Problem that only the embedding operations have.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace sparsesmith {

enum class Pooling : std::uint8_t { none, sum, mean };
enum class TableGradient : std::uint8_t { dense, sparse, none };

std::string_view name_of(Pooling pooling);
std::string_view name_of(TableGradient gradient);
Pooling parse_pooling(std::string_view name);
TableGradient parse_table_gradient(std::string_view name);

/// The indices in one launch.
inline constexpr std::int64_t largest_entries = std::int64_t{1} << 30;

struct EmbeddingOptions {
  Pooling pooling = Pooling::none;
  bool offsets = false;  ///< Whether bags differ in length.
  TableGradient gradient = TableGradient::dense;
  bool values_gradient = false;
  std::int64_t outputs = 0;  ///< Of embedding-linear's layer,
  bool tf32 = false;         ///< and whether its float32 products may round their inputs to TF32.
  bool tiered = false;       ///< Whether some of a prepared table's rows are in host memory.

  bool operator==(const EmbeddingOptions&) const = default;

  /// Their part of a problem's key, and back from the key's fields.
  std::string key() const;
  static EmbeddingOptions parse(std::map<std::string, std::string>& fields);
  std::string describe() const;
};

struct Problem;

/// Checks that the options suit the operation, and gives one form to what does not matter to it. A bag's
/// length is a run-time argument, so `max_active` becomes a bucket: a power of two, no less than the mean
/// length.
void settle_embedding(Problem& problem);

}  // namespace sparsesmith
