// Matrix products (GEMMs), which a plan leaves to the device's own library.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "core/field.hpp"
#include "core/problem.hpp"

namespace sparsesmith {

/// One of the caller's matrices, or a contiguous one in a scratch region.
struct MatrixField {
  MatrixField(Field<Tensor> tensor) : field(tensor) {}
  MatrixField(Field<Scratch> region) : field(region) {}

  const char* name() const {
    return std::visit([](auto member) { return member.name; }, field);
  }

  std::variant<Field<Tensor>, Field<Scratch>> field;
};

/// A row-major matrix in a launch's memory.
struct MatrixView {
  char* data;
  std::int64_t rows, columns, stride;
};

struct Operand {
  MatrixField matrix;
  std::int64_t rows;  ///< 0 stands for the launch's rows, or for as many as a step has counted.
  std::int64_t columns;
  bool transposed = false;

  /// Gives its shape in a launch of so many rows, with no memory and no gap between rows.
  MatrixView contiguous(std::int64_t launch_rows) const {
    return {nullptr, rows > 0 ? rows : launch_rows, columns, columns};
  }
};

/// `result = left * right + bias`, summed in float32.
struct Gemm {
  Operand left, right, result;
  std::optional<Field<Tensor>> bias;
  DataType dtype = DataType::float32;
  bool tf32 = false;
  int alignment = 16;
  Field<Scratch> workspace;
  std::int64_t workspace_bytes = 0;
  std::int64_t most_rows = 1;  ///< The most rows of a launch in the plan's bucket.

  /// Gives an operand as it is stored, whether or not it is transposed.
  MatrixView view(const Operand& operand, const Args& args, std::int64_t rows) const;
  std::string text() const;
};

/// A number of rows that a kernel leaves in the first word of a scratch region. The host must wait for it,
/// unless `known` points at it already. If `known` points at a negative number, that receives the count.
struct RowCount {
  Field<Scratch> region;
  Field<Tensor> known;
  std::int64_t most;

  template <class Fetch>
  std::int64_t get(const Args& args, Fetch fetch) const {
    std::int64_t unknown = -1;
    std::int64_t& count = known.in(args).data == nullptr ? unknown : *elements<std::int64_t>(known.in(args));
    if (count < 0) count = fetch(region.in(args).data);
    return std::min({count, most, std::int64_t{args.rows}});
  }
};

}  // namespace sparsesmith
