// For the updates' examples: structs as tensors, and tensors that a launch changes in place.
#pragma once

#include <cmath>
#include <cstring>

#include "kernels/common/reference.hpp"

namespace sparsesmith {

template <class Struct>
HostTensor holding(Field<Tensor> field, const Struct& content, int element_bytes = sizeof(float)) {
  HostTensor tensor(field, 1, static_cast<std::int64_t>(sizeof content) / element_bytes, element_bytes);
  std::memcpy(tensor.row(0), &content, sizeof content);
  return tensor;
}

/// The fixture compares floats. It sees a step count as two tiny ones, which must be exact.
template <class Struct>
Expectation struct_output(const char* name, Field<Tensor> field, const Struct& before, const Struct& after,
                          int exact_words, double tolerance) {
  Expectation output{name, Direction::forward, holding(field, after), holding(field, Struct{})};
  for (std::int64_t i = exact_words; i < output.value.columns; ++i)
    output.tolerance.row(0)[i] = static_cast<float>(tolerance * std::abs(output.value.row(0)[i]));
  output.initial = holding(field, before);
  return output;
}

/// Adds an output that starts as `tensor`, and gives its arrays to a plain kernel.
inline Expected expected_in_place(Workshop& workshop, Example& example, const HostTensor& tensor,
                                  double tolerance) {
  Expectation output =
      make_expectation(tensor.field.name, Direction::forward, tensor.field, 1, tensor.columns, false);
  output.initial = tensor;
  return expected_in(workshop, example.outputs.emplace_back(output), tolerance, DataType::float32);
}

}  // namespace sparsesmith
