#pragma once

#include <limits>

#include "api/calls.hpp"
#include "kernels/common/slots.h"
#include "kernels/registry.hpp"

namespace sparsesmith {

class CallBuilder {
 public:
  /// Takes the fields that every operation's struct has.
  template <class Struct>
  CallBuilder(const Struct& given, Op op, Direction direction, Purpose purpose)
      : purpose_(purpose), saved_bytes_(given.saved_bytes) {
    require(given.device >= cpu_ordinal, "device is {}; use a CUDA ordinal or SPARSESMITH_CPU", given.device);
    require(given.dtype >= SPARSESMITH_FLOAT32 && given.dtype <= SPARSESMITH_BFLOAT16,
            "dtype is {}; use SPARSESMITH_FLOAT32, SPARSESMITH_FLOAT16 or SPARSESMITH_BFLOAT16", given.dtype);
    require(given.index_type == SPARSESMITH_INT32 || given.index_type == SPARSESMITH_INT64,
            "index_type is {}; use SPARSESMITH_INT32 or SPARSESMITH_INT64", given.index_type);
    call.ordinal = given.device;
    call.stream = given.stream;
    call.workspace = given.workspace;
    call.workspace_bytes = given.workspace_bytes;
    call.problem.op = op;
    call.problem.direction = direction;
    call.problem.index_type = static_cast<IndexType>(given.index_type);
    call.problem.dtype = static_cast<DataType>(given.dtype);
    call.problem.deterministic = given.deterministic != 0;
    call.args.data[slot::saved] = given.saved;
    call.args.accumulate = given.accumulate != 0 ? 1 : 0;
    if constexpr (requires { given.max_active; }) {
      require(given.max_activation >= 0, "max_activation is {}; it must be positive", given.max_activation);
      call.problem.max_active = given.max_active;
      call.args.max_activation = given.max_activation == 0 ? 1 : given.max_activation;
    }
  }

  Call call;

  void settle(std::int64_t batch) {
    call.problem.settle(batch);
    call.args.rows = static_cast<int>(batch) * call.problem.views();
  }

  /// An array that is read an element at a time.
  void add_array(int slot, const char* name, const void* pointer, std::uintptr_t element_bytes,
                 bool has_elements) {
    require(pointer != nullptr || !has_elements || purpose_ != Purpose::launch, "{} is NULL", name);
    require(reinterpret_cast<std::uintptr_t>(pointer) % element_bytes == 0,
            "{} is not aligned to its {}-byte elements", name, element_bytes);
    call.args.data[slot] = const_cast<void*>(pointer);
  }

  void add_typed(int slot, const char* name, const void* pointer, bool has_elements) {
    add_array(slot, name, pointer, static_cast<std::uintptr_t>(call.problem.element_bytes()), has_elements);
  }

  void add_indices(int slot, const char* name, const void* pointer) {
    add_array(slot, name, pointer, call.problem.index_type == IndexType::int64 ? 8 : 4,
              has_rows() && call.problem.max_active > 0);
  }

  /// Elements that are moved in vectors, so their alignment is part of the problem.
  void add_matrix(int slot, const char* name, const void* pointer, std::int64_t columns, std::int64_t stride,
                  bool has_elements) {
    constexpr std::int64_t longest_stride = std::numeric_limits<unsigned>::max() / sizeof(float);
    if (stride == 0) stride = columns;
    require(stride >= columns && stride <= longest_stride,
            "{}_stride is {}; it must be from the row's {} elements to {}", name, stride, columns,
            longest_stride);
    add_typed(slot, name, pointer, has_elements);
    call.args.pitch[slot] = static_cast<unsigned>(stride * call.problem.element_bytes());
    call.problem.align_to(reinterpret_cast<std::uintptr_t>(pointer) | call.args.pitch[slot]);
  }

  /// The table, or its gradient.
  template <class Struct>
  void add_table(const Struct& given) {
    const std::int64_t width = call.problem.width;
    if (is_forward())
      return add_matrix(slot::weight, "weight", given.weight, width, given.weight_stride, true);
    add_matrix(slot::grad_weight, "grad_weight", given.grad_weight, width, given.grad_weight_stride, true);
  }

  template <class Struct>
  void add_bias(const Struct& given) {
    const void* pointer = is_forward() ? given.bias : given.grad_bias;
    add_matrix(is_forward() ? slot::bias : slot::grad_bias, is_forward() ? "bias" : "grad_bias", pointer,
               call.problem.width, 0, false);
    call.problem.bias = pointer != nullptr;
  }

  bool is_forward() const { return call.problem.direction == Direction::forward; }
  bool has_rows() const { return call.args.rows > 0; }

  Call finish() {
    if (purpose_ != Purpose::launch) return call;
    const void* saved = call.args.data[slot::saved];
    require(
        (reinterpret_cast<std::uintptr_t>(saved) | reinterpret_cast<std::uintptr_t>(call.workspace)) % 16 ==
            0,
        "saved and workspace must be aligned to 16 bytes");
    const std::int64_t needed =
        has_rows() ? operation_of(call.problem.op).saved_bytes(call.problem).at(call.args.rows) : 0;
    require(saved != nullptr || needed == 0 || is_forward(),
            "saved is NULL, but backward needs the state that forward saved");
    require(saved == nullptr || saved_bytes_ >= needed, "saved_bytes is {}, but the state takes {}",
            saved_bytes_, needed);
    return call;
  }

 private:
  Purpose purpose_;
  std::int64_t saved_bytes_;
};

}  // namespace sparsesmith
