#include "core/product.hpp"

#include "core/elements.h"
#include "core/text.hpp"

namespace sparsesmith {

MatrixView Product::view(const Operand& operand, const Args& args, std::int64_t rows) const {
  if (operand.rows > 0) rows = operand.rows;
  if (operand.matrix >= max_slots)
    return {static_cast<char*>(args.scratch[operand.matrix - max_slots]), rows, operand.columns,
            operand.columns};
  return {args.get<char>(operand.matrix), rows, operand.columns,
          std::int64_t{args.pitch[operand.matrix]} / element::bytes(static_cast<int>(dtype))};
}

std::string Product::text() const {
  const auto name = [](const Operand& operand) {
    return sparsesmith::text("args.{}[{}] ({} x {}){}", operand.matrix < max_slots ? "data" : "scratch",
                             operand.matrix % max_slots,
                             operand.rows > 0 ? std::to_string(operand.rows) : "rows", operand.columns,
                             operand.transposed ? " transposed" : "");
  };
  return sparsesmith::text("{} = {} * {}{}", name(result), name(left), name(right),
                           bias_slot ? sparsesmith::text(" + args.data[{}]", *bias_slot) : "");
}

}  // namespace sparsesmith
