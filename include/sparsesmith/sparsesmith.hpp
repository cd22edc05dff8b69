// A thin C++ wrapper over sparsesmith.h: ownership, defaults and exceptions.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "sparsesmith/sparsesmith.h"

namespace sparsesmith {

// The inline namespace keeps these names apart from the library's own at link time.
inline namespace v1 {

class Exception : public std::runtime_error {
 public:
  explicit Exception(sparsesmith_status status)
      : std::runtime_error(sparsesmith_last_error()), status_(status) {}
  sparsesmith_status status() const { return status_; }

 private:
  sparsesmith_status status_;
};

inline void throw_if_failed(sparsesmith_status status) {
  if (status != SPARSESMITH_OK) throw Exception(status);
}

/// One of the C structs, zeroed and with its size set.
template <class Struct>
struct Sized : Struct {
  Sized() : Struct() { this->struct_size = sizeof(Struct); }
};

using Options = Sized<sparsesmith_runtime_options>;
using Kernels = Sized<sparsesmith_choice>;
using SparseLinear = Sized<sparsesmith_sparse_linear_args>;
using DoubleTransformer = Sized<sparsesmith_double_transformer_args>;

inline std::int64_t saved_bytes(const SparseLinear& args) {
  std::int64_t bytes = 0;
  throw_if_failed(sparsesmith_sparse_linear_saved_bytes(&args, &bytes));
  return bytes;
}

inline std::int64_t saved_bytes(const DoubleTransformer& args) {
  std::int64_t bytes = 0;
  throw_if_failed(sparsesmith_double_transformer_saved_bytes(&args, &bytes));
  return bytes;
}

/// Owns a sparsesmith_runtime.
class Launcher {
 public:
  explicit Launcher(const Options& options = Options()) : runtime_(nullptr, sparsesmith_runtime_destroy) {
    sparsesmith_runtime* created = nullptr;
    throw_if_failed(sparsesmith_runtime_create(&options, &created));
    runtime_.reset(created);
  }

  Kernels prepare(const SparseLinear& args, int direction, bool indices_are_ready = false) const {
    Kernels choice;
    throw_if_failed(
        sparsesmith_sparse_linear_prepare(get(), &args, direction, indices_are_ready ? 1 : 0, &choice));
    return choice;
  }

  Kernels prepare(const DoubleTransformer& args, int direction, bool indices_are_ready = false) const {
    Kernels choice;
    throw_if_failed(
        sparsesmith_double_transformer_prepare(get(), &args, direction, indices_are_ready ? 1 : 0, &choice));
    return choice;
  }

  void forward(const SparseLinear& args) const {
    throw_if_failed(sparsesmith_sparse_linear_forward(get(), &args));
  }
  void backward(const SparseLinear& args) const {
    throw_if_failed(sparsesmith_sparse_linear_backward(get(), &args));
  }
  void forward(const DoubleTransformer& args) const {
    throw_if_failed(sparsesmith_double_transformer_forward(get(), &args));
  }
  void backward(const DoubleTransformer& args) const {
    throw_if_failed(sparsesmith_double_transformer_backward(get(), &args));
  }

  void check(int device) const { throw_if_failed(sparsesmith_check(get(), device)); }
  void reload() const { throw_if_failed(sparsesmith_runtime_reload(get())); }

  sparsesmith_runtime* get() const { return runtime_.get(); }

 private:
  std::unique_ptr<sparsesmith_runtime, void (*)(sparsesmith_runtime*)> runtime_;
};

}  // namespace v1
}  // namespace sparsesmith
