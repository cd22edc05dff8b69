#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "core/index_rows.hpp"
#include "core/plan.hpp"
#include "core/problem.hpp"

namespace sparsesmith {

/// A contiguous matrix on the host, bound for one slot of Args.
class HostTensor {
 public:
  /// Starts as zeros.
  HostTensor(int slot, std::int64_t rows, std::int64_t columns, int element_bytes = sizeof(float));

  int slot;
  std::int64_t rows, columns;
  int element_bytes;
  bool strided = false;  ///< Whether callers may give it a row stride.
  /// Set on floats that the kernels see in the problem's type and with its alignment.
  bool typed = false;

  /// `count` of the rows from `first` on, in the same memory.
  HostTensor part(int new_slot, std::int64_t first, std::int64_t count) const;

  std::int64_t bytes() const { return rows * columns * element_bytes; }

  template <class T = float>
  T* row(std::int64_t index) const {
    return static_cast<T*>(data_.get()) + index * columns;
  }

 private:
  std::shared_ptr<void> data_;
};

/// One output as float64 arithmetic gives it, and how far from it each element may be.
struct Expectation {
  std::string name;
  Direction direction;
  HostTensor value;
  HostTensor tolerance;
  std::int64_t capacity = 0;  ///< The rows to make room for, where another batch may fill more.
};

/// Seeded inputs for both directions, and the outputs that they must give.
struct Example {
  std::vector<HostTensor> inputs;
  std::vector<Expectation> outputs;
  float max_activation = 1;
  float weight_scale = 0, psqt_scale = 0, bias_scale = 0;
  int padding_index = -1;
};

struct ExampleOptions {
  std::uint64_t seed = 0;
  bool awkward = false;  ///< Include inputs that take a slow path, and so would mislead a timing.
};

/// What an operation means, apart from any way of computing it.
class Operation {
 public:
  virtual ~Operation() = default;

  /// The bytes of state from forward to backward. No config can change it.
  virtual Extent saved_bytes(const Problem& problem) const = 0;

  /// `indices` as the caller would pass them. The first tensor holds the entries.
  virtual std::vector<HostTensor> index_tensors(const Problem& problem, const IndexRows& indices) const = 0;

  /// The other way: a bounded copy of a launch's indices, for which it waits for `stream`. Empty if they are
  /// no good to tune on.
  virtual std::optional<IndexRows> capture(Device& device, const Problem& problem, const Args& args,
                                           void* stream) const = 0;

  /// The other inputs, and the reference outputs for `indices`.
  virtual Example example(const Problem& problem, const IndexRows& indices, ExampleOptions options) const = 0;

  /// The format in which a forward config leaves the saved state. Configs are paired by it.
  virtual std::string saved_format(const Config& /*forward*/) const { return {}; }
};

}  // namespace sparsesmith
