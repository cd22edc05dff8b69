// From a C struct to a validated call. Each failure names the struct's field.
#pragma once

#include <limits>

#include "api/entry_points.hpp"
#include "runtime/typed_call.hpp"

namespace sparsesmith {

/// P and A are the operation's problem struct and its argument struct.
template <class P, class A>
class CallBuilder {
 public:
  /// Every C struct has a device, a stream and a workspace. The other shared fields are taken if it has them.
  template <class Struct>
  CallBuilder(const Struct& given, const Operation& operation, Direction direction, Purpose purpose)
      : purpose_(purpose) {
    require(given.device >= cpu_ordinal, "device is {}; use a CUDA ordinal or SPARSESMITH_CPU", given.device);
    call.ordinal = given.device;
    call.stream = given.stream;
    call.workspace = given.workspace;
    call.workspace_bytes = given.workspace_bytes;
    problem.op = &operation;
    problem.direction = direction;
    if constexpr (requires { given.dtype; }) {
      require(given.dtype >= SPARSESMITH_FLOAT32 && given.dtype <= SPARSESMITH_BFLOAT16,
              "dtype is {}; use SPARSESMITH_FLOAT32, SPARSESMITH_FLOAT16 or SPARSESMITH_BFLOAT16",
              given.dtype);
      problem.dtype = static_cast<DataType>(given.dtype);
    }
    if constexpr (requires { given.index_type; }) {
      require(given.index_type == SPARSESMITH_INT32 || given.index_type == SPARSESMITH_INT64,
              "index_type is {}; use SPARSESMITH_INT32 or SPARSESMITH_INT64", given.index_type);
      if constexpr (requires { problem.index_type; })
        problem.index_type = static_cast<decltype(problem.index_type)>(given.index_type);
    }
    if constexpr (requires { problem.deterministic; }) {
      problem.deterministic = given.deterministic != 0;
    } else if constexpr (requires { given.deterministic; }) {
      require(given.deterministic == 0, "{} has no deterministic form", operation.name());
    }
    if constexpr (requires { given.saved; }) {
      require(given.accumulate == 0 || operation.declared.accumulates,
              "accumulate is set, but {} only overwrites its gradients", operation.name());
      args.accumulate = given.accumulate != 0 ? 1 : 0;
      args.saved.data = given.saved;
      saved_bytes_ = given.saved_bytes;
    } else {
      require(is_forward(), "{} has only SPARSESMITH_FORWARD", operation.name());
    }
  }

  CallBuilder(const CallBuilder&) = delete;
  CallBuilder& operator=(const CallBuilder&) = delete;

  TypedCall<P, A> call;
  P& problem = call.problem;
  A& args = call.args;

  /// It comes after the problem's shape is set, and before any tensor is added.
  void validate(std::int64_t batch) {
    Problem checked = problem;
    checked.validate(batch);
    problem = checked.as<P>();
    args.rows = static_cast<int>(batch) * problem.rows_per_item();
  }

  void take_activation(int activation, float max_activation) {
    require(activation >= SPARSESMITH_NO_ACTIVATION && activation <= SPARSESMITH_SQUARED_CLIPPED_RELU,
            "activation is {}, which is none of the SPARSESMITH_ activations", activation);
    require(max_activation >= 0, "max_activation is {}; it must be positive", max_activation);
    problem.activation = static_cast<decltype(problem.activation)>(activation);
    args.max_activation = max_activation == 0 ? 1 : max_activation;
  }

  /// Adds an array that is read an element at a time.
  void add_array(Tensor& tensor, const char* name, const void* pointer, std::int64_t element_bytes,
                 bool has_elements) {
    require(pointer != nullptr || !has_elements || purpose_ != Purpose::launch, "{} is NULL", name);
    require(reinterpret_cast<std::uintptr_t>(pointer) % static_cast<std::uintptr_t>(element_bytes) == 0,
            "{} is not aligned to its {}-byte elements", name, element_bytes);
    tensor.data = const_cast<void*>(pointer);
  }

  void add_typed(Tensor& tensor, const char* name, const void* pointer, bool has_elements) {
    add_array(tensor, name, pointer, problem.element_bytes(), has_elements);
  }

  /// Adds a matrix whose alignment is for the caller to look after.
  void add_rows(Tensor& tensor, const char* name, const void* pointer, std::int64_t element_bytes,
                std::int64_t columns, std::int64_t stride, bool has_elements) {
    constexpr std::int64_t longest_stride = std::numeric_limits<unsigned>::max() / sizeof(float);
    if (stride == 0) stride = columns;
    require(stride >= columns && stride <= longest_stride,
            "{}_stride is {}; it must be from the row's {} elements to {}", name, stride, columns,
            longest_stride);
    add_array(tensor, name, pointer, element_bytes, has_elements);
    tensor.pitch = static_cast<unsigned>(stride * element_bytes);
  }

  /// Adds a matrix whose elements are moved in vectors, so that their alignment is part of the problem.
  void add_matrix(Tensor& tensor, const char* name, const void* pointer, std::int64_t columns,
                  std::int64_t stride, bool has_elements) {
    add_rows(tensor, name, pointer, problem.element_bytes(), columns, stride, has_elements);
    problem.align_to(reinterpret_cast<std::uintptr_t>(pointer) | tensor.pitch);
  }

  bool is_forward() const { return problem.direction == Direction::forward; }
  /// Whether a backward pass is being prepared before the caller has any gradient, not even the output's.
  bool awaits_gradients(const void* grad_out) const {
    return purpose_ == Purpose::prepare && !is_forward() && grad_out == nullptr;
  }
  bool has_rows() const { return args.rows > 0; }

  TypedCall<P, A> finish() const {
    if (purpose_ != Purpose::launch) return call;
    const void* saved = args.saved.data;
    require(
        (reinterpret_cast<std::uintptr_t>(saved) | reinterpret_cast<std::uintptr_t>(call.workspace)) % 16 ==
            0,
        "saved and workspace must be aligned to 16 bytes");
    const std::int64_t needed = has_rows() ? problem.op->saved_bytes(problem).at(args.rows) : 0;
    require(saved != nullptr || needed == 0 || is_forward(),
            "saved is NULL, but backward needs the state that forward saved");
    require(saved == nullptr || saved_bytes_ >= needed, "saved_bytes is {}, but the state takes {}",
            saved_bytes_, needed);
    return call;
  }

 private:
  Purpose purpose_;
  std::int64_t saved_bytes_ = 0;
};

}  // namespace sparsesmith
