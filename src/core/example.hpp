// The inputs that an operation makes up for a check, and the outputs that they must give.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/field.hpp"
#include "core/problem.hpp"

namespace sparsesmith {

class Workshop;

/// A contiguous matrix, which a fixture puts on the device for one field of the arguments. Its elements are
/// on the host, unless a Workshop has made them on the device.
class HostTensor {
 public:
  /// The elements start as zeros.
  HostTensor(Field<Tensor> field, std::int64_t rows, std::int64_t columns, int element_bytes = sizeof(float));

  Field<Tensor> field;
  std::int64_t rows, columns;
  int element_bytes;
  bool strided = false;  ///< Whether callers may give it a row stride.
  /// Whether its elements are floats that the kernels see in the problem's type and with its alignment.
  bool typed = false;

  /// Gives a tensor with a row for each of `items`, which kernels see as they are.
  template <class T>
  static HostTensor of(Field<Tensor> field, std::span<const T> items) {
    HostTensor tensor(field, std::ssize(items), 1, sizeof(T));
    std::ranges::copy(items, tensor.row<T>(0));
    return tensor;
  }

  /// Gives `count` of the rows from `first` on, in the same memory.
  HostTensor part(Field<Tensor> new_field, std::int64_t first, std::int64_t count) const;

  /// Gives the tensor that this one is a part of, or else this one.
  HostTensor whole() const;

  std::int64_t bytes() const { return rows * columns * element_bytes; }

  template <class T = float>
  T* row(std::int64_t index) const {
    return reinterpret_cast<T*>(data_.get() + first_row_ * columns * element_bytes) + index * columns;
  }

 private:
  std::shared_ptr<char> data_;
  std::int64_t first_row_ = 0, all_rows_ = rows;
};

/// One output as float64 arithmetic gives it, and how far from it each element may be.
struct Expectation {
  std::string name;
  Direction direction;
  HostTensor value;
  HostTensor tolerance;
  std::int64_t capacity = 0;      ///< The rows to make room for, where another batch may fill more.
  bool grows_with_batch = false;  ///< Whether a backward pass over an empty batch leaves it unwritten.
  /// A tensor that is both read and written has this content before a launch. It has the shape of `value`.
  std::optional<HostTensor> initial;
  bool is_exact = false;

  /// Gives an output of integers or bytes, of the size of `value`'s elements, which must match exactly.
  static Expectation exactly(std::string name, Direction direction, const HostTensor& value) {
    return {.name = std::move(name),
            .direction = direction,
            .value = value,
            .tolerance = {value.field, 0, 0},
            .is_exact = true};
  }
};

/// An integer that kernels must report, and never use as an address, when it stands in an input.
struct BadInput {
  Field<Tensor> field;
  std::int64_t position;
  int element_bytes;
  std::int64_t value;
  const char* called = "index";  ///< The message has this word before the value.
};

/// The tensors and scalars that a launch only reads.
struct Inputs {
  std::vector<HostTensor> tensors;
  std::vector<std::function<void(Args&)>> scalars;
  std::vector<BadInput> bad_inputs;  ///< The contract tests try each of these.

  template <class T>
  void set(Field<T> field, std::type_identity_t<T> value) {
    scalars.emplace_back([=](Args& args) { field.in(args) = value; });
  }
};

/// Seeded inputs for both directions, and the outputs that they must give.
struct Example {
  Inputs inputs;
  std::vector<Expectation> outputs;
};

struct ExampleOptions {
  std::uint64_t seed = 0;
  bool awkward = false;  ///< Whether to include inputs that take a slow path, and so would mislead a timing.
  Workshop& workshop;    ///< An operation may make its large tensors here, or else all of them on the host.
};

/// An awkward shape, on which the tests check every family of an operation.
struct ContractCase {
  std::string name;
  std::string options;  ///< As in a problem key, such as "size=8 dtype=float16".
  std::int64_t batch;
  int row_gap = 0;  ///< The elements between the rows of each matrix that may have a stride.
  bool has_no_indices = false;
  bool awkward = false;
};

struct ContractCases {
  std::vector<ContractCase> small;  ///< These also run on the host's emulation of a GPU, which is slow.
  std::vector<ContractCase> large;
};

}  // namespace sparsesmith
