#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/args.h"
#include "core/embedding_options.hpp"

namespace sparsesmith {

enum class Op : std::uint8_t {
  sparse_linear,
  double_transformer,
  composed_transformer,
  embedding,
  embedding_bag,
  embedding_linear,
  prepared_table
};
enum class Direction : std::uint8_t { forward, backward };
enum class DataType : std::uint8_t { float32, float16, bfloat16 };
enum class IndexType : std::uint8_t { int32, int64 };
enum class Activation : std::uint8_t { none, relu, clipped_relu, squared_clipped_relu };
/// `binary` rounds weights to multiples of a power of two, which 16-bit integers can hold exactly.
enum class Rounding : std::uint8_t { none, binary, other };

inline constexpr Direction both_directions[] = {Direction::forward, Direction::backward};

/// Whether it is one of the NNUE layers, whose index rows are padded and whose kernels differ only in their
/// ends.
constexpr bool is_sparse_layer(Op op) {
  return op < Op::embedding;
}

std::string_view name_of(Op op);
std::string_view name_of(Direction direction);
std::string_view name_of(DataType type);
std::string_view name_of(IndexType type);
std::string_view name_of(Activation activation);
std::string_view name_of(Rounding rounding);

std::vector<std::string> operation_names();

/// Each throws on an unknown name, listing the known ones.
Op parse_op(std::string_view name);
DataType parse_data_type(std::string_view name);
IndexType parse_index_type(std::string_view name);
Activation parse_activation(std::string_view name);
Rounding parse_rounding(std::string_view name);

/// One of the tables that a composed problem joins. Row i has virtual row i modulo `virtual_rows` added.
struct TablePart {
  std::int64_t rows = 0;
  std::int64_t virtual_rows = 0;

  bool operator==(const TablePart&) const = default;
};

/// The parts in use come first.
using TableParts = std::array<TablePart, max_tables>;

/// Such as "59808,4560,24576/768".
std::string text_of(const TableParts& parts);
TableParts parse_table_parts(std::string_view list);
std::int64_t total_rows(const TableParts& parts);

inline constexpr std::int64_t largest_inputs = (std::int64_t{1} << 31) - 2;
inline constexpr std::int64_t largest_width = std::int64_t{1} << 24;
inline constexpr std::int64_t largest_max_active = std::int64_t{1} << 20;
inline constexpr std::int64_t largest_batch = std::int64_t{1} << 28;

/// The power of two, at least 64, that stands for `batch` in a key.
std::int64_t batch_bucket(std::int64_t batch);

/// All that a launch knows without reading device memory.
struct Problem {
  Op op = Op::sparse_linear;
  Direction direction = Direction::forward;
  DataType dtype = DataType::float32;
  IndexType index_type = IndexType::int32;
  Activation activation = Activation::none;
  bool values = false;
  bool bias = true;
  int alignment = 16;  ///< Bytes, up to 16, that divide every matrix's pointer, stride and run of columns.
  std::int64_t inputs = 0;
  std::int64_t width = 0;  ///< PSQT columns included.
  std::int64_t psqt = 0;
  std::int64_t max_active = 0;
  std::int64_t bucket = 0;
  bool deterministic = false;  ///< Whether equal inputs must give equal bits.
  Rounding rounding = Rounding::none;
  TableParts parts{};
  EmbeddingOptions embedding{};

  bool operator==(const Problem&) const = default;

  /// Index rows for each unit of the batch.
  int views() const { return is_transformer() ? 2 : 1; }
  std::int64_t most_rows() const { return bucket * views(); }
  bool is_transformer() const { return op == Op::double_transformer || is_composed(); }
  bool is_composed() const { return op == Op::composed_transformer; }
  bool is_embedding() const { return !is_sparse_layer(op); }
  /// Forward, and backward if there is any gradient to give.
  std::span<const Direction> directions() const;
  int tables() const;
  int element_bytes() const { return dtype == DataType::float32 ? 4 : 2; }
  /// The most elements, up to four, that a kernel may move in one access.
  int widest_vector() const { return alignment < 4 * element_bytes() ? alignment / element_bytes() : 4; }

  Problem facing(Direction other) const;

  /// Lowers `alignment` until it divides `bytes`.
  void align_to(std::uintptr_t bytes);

  /// Checks the ranges, buckets `batch` and lowers the alignment to what the shape allows.
  void settle(std::int64_t batch);

  /// The canonical text without the batch. Winners of one shape stand in for each other.
  std::string shape_key() const;
  std::string key() const;
  static Problem parse(std::string_view key);
  /// Whether a key is well formed, but has an operation, a field or a word that this release does not know.
  static bool is_from_later_release(std::string_view key);

  /// A short description for people, without the direction.
  std::string describe(std::int64_t batch) const;
};

struct ProblemHash {
  std::size_t operator()(const Problem& problem) const;
};

}  // namespace sparsesmith
