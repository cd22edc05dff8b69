#include "core/gemm.hpp"

#include "core/elements.h"
#include "core/text.hpp"

namespace sparsesmith {

MatrixView Gemm::view(const Operand& operand, const Args& args, std::int64_t rows) const {
  if (operand.rows > 0) rows = operand.rows;
  if (const auto* region = std::get_if<Field<Scratch>>(&operand.matrix.field))
    return {elements<char>(region->in(args)), rows, operand.columns, operand.columns};
  const Tensor& tensor = std::get<Field<Tensor>>(operand.matrix.field).in(args);
  return {elements<char>(tensor), rows, operand.columns,
          std::int64_t{tensor.pitch} / element::bytes(static_cast<int>(dtype))};
}

std::string Gemm::text() const {
  const auto name = [](const Operand& operand) {
    return sparsesmith::text("args.{} ({} x {}){}", operand.matrix.name(),
                             operand.rows > 0 ? std::to_string(operand.rows) : "rows", operand.columns,
                             operand.transposed ? " transposed" : "");
  };
  return sparsesmith::text("{} = {} * {}{}", name(result), name(left), name(right),
                           bias ? sparsesmith::text(" + args.{}", bias->name) : "");
}

}  // namespace sparsesmith
