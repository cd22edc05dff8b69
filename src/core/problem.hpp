#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "core/option.hpp"

namespace sparsesmith {

class Operation;

enum class Direction : std::uint8_t { forward, backward };
enum class DataType : std::uint8_t { float32, float16, bfloat16 };

inline constexpr Direction both_directions[] = {Direction::forward, Direction::backward};

std::string_view name_of(Direction direction);
std::string_view name_of(DataType type);

inline constexpr std::int64_t largest_batch = std::int64_t{1} << 28;

/// The power of two, at least 64, that stands for `batch` in a key.
std::int64_t batch_bucket(std::int64_t batch);

/// What the problems of all operations have. Each operation derives a plain struct from this one, with a
/// member for each of its options.
struct ProblemBase {
  const Operation* op = nullptr;
  Direction direction = Direction::forward;
  DataType dtype = DataType::float32;
  int alignment =
      16;  ///< The bytes, up to 16, that divide every matrix's pointer, stride and range of columns.
  std::int64_t bucket = 0;

  bool operator==(const ProblemBase&) const = default;

  /// The rows of a launch for each item of its batch.
  int rows_per_item() const;
  std::int64_t most_rows() const { return bucket * rows_per_item(); }
  int element_bytes() const { return dtype == DataType::float32 ? 4 : 2; }
  /// The most elements, up to four, that a kernel may move in one access.
  int widest_vector() const { return alignment < 4 * element_bytes() ? alignment / element_bytes() : 4; }

  /// Lowers `alignment` until it divides `bytes`.
  void align_to(std::uintptr_t bytes);
};

/// An operation lists these among its options if its type or its alignment can vary.
Option dtype_option();
Option alignment_option();

/// All that a launch knows without reading device memory, for any operation. It holds the operation's own
/// problem struct by value, so copying, hashing and comparing it allocate nothing.
class Problem : public ProblemBase {
 public:
  Problem() = default;

  template <std::derived_from<ProblemBase> P>
    requires(!std::same_as<P, Problem>)
  Problem(const P& typed) {
    static_assert(sizeof(P) <= sizeof(Problem) && std::is_trivially_copyable_v<P>);
    std::memcpy(static_cast<void*>(this), &typed, sizeof typed);
    keep_only_options();
  }

  /// P must be the operation's problem struct, or a base of it.
  template <std::derived_from<ProblemBase> P>
  P as() const {
    P typed;
    std::memcpy(static_cast<void*>(&typed), this, sizeof typed);
    return typed;
  }

  /// Options that `values` lacks take their defaults. The result is still to be validated.
  static Problem from(const Operation& operation, const OptionValues& values);
  /// The same from text such as "op=NAME size=8", which may also give the direction.
  static Problem from(std::string_view fields);

  bool operator==(const Problem&) const = default;
  std::size_t hash() const;

  /// The passes that the problem has: forward, and backward if there is any gradient to give.
  std::span<const Direction> directions() const;
  Problem facing(Direction other) const;

  /// Checks the options, gives them their canonical form, and buckets `batch`.
  void validate(std::int64_t batch);

  /// The canonical text without the batch. Winners of one shape may stand in for each other.
  std::string shape_key() const;
  std::string key() const;
  static Problem parse(std::string_view key);
  /// Whether a key is well formed, but has an operation, a field or a word that this release does not know.
  static bool is_from_later_release(std::string_view key);

  /// A short description for people, without the direction.
  std::string describe(std::int64_t batch) const;

  using OptionBytes = std::array<unsigned char, 168>;

 private:
  /// Zeroes the struct's padding, so that equal problems have equal bytes.
  void keep_only_options();

  OptionBytes options_{};
};

struct ProblemHash {
  std::size_t operator()(const Problem& problem) const { return problem.hash(); }
};

}  // namespace sparsesmith
