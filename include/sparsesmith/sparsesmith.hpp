// A thin C++ wrapper over sparsesmith.h: ownership, defaults and exceptions.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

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
using PassActivity = Sized<sparsesmith_activity>;

/// An operation's arguments, with the four C functions that take them.
template <class Struct, auto SavedBytes, auto Prepare, auto Forward, auto Backward>
struct Arguments : Sized<Struct> {
  static constexpr auto saved_bytes_function = SavedBytes;
  static constexpr auto prepare_function = Prepare;
  static constexpr auto forward_function = Forward;
  static constexpr auto backward_function = Backward;
};

#define SPARSESMITH_ARGUMENTS(name)                                                                    \
  Arguments<sparsesmith_##name##_args, sparsesmith_##name##_saved_bytes, sparsesmith_##name##_prepare, \
            sparsesmith_##name##_forward, sparsesmith_##name##_backward>
using SparseLinear = SPARSESMITH_ARGUMENTS(sparse_linear);
using DoubleTransformer = SPARSESMITH_ARGUMENTS(double_transformer);
using ComposedTransformer = SPARSESMITH_ARGUMENTS(composed_transformer);
#undef SPARSESMITH_ARGUMENTS

template <class Operation>
std::int64_t saved_bytes(const Operation& args) {
  std::int64_t bytes = 0;
  throw_if_failed(Operation::saved_bytes_function(&args, &bytes));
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

  template <class Operation>
  Kernels prepare(const Operation& args, int direction, bool indices_are_ready = false) const {
    Kernels choice;
    throw_if_failed(Operation::prepare_function(get(), &args, direction, indices_are_ready ? 1 : 0, &choice));
    return choice;
  }

  template <class Operation>
  void forward(const Operation& args) const {
    throw_if_failed(Operation::forward_function(get(), &args));
  }

  template <class Operation>
  void backward(const Operation& args) const {
    throw_if_failed(Operation::backward_function(get(), &args));
  }

  void check(int device) const { throw_if_failed(sparsesmith_check(get(), device)); }
  void reload() const { throw_if_failed(sparsesmith_runtime_reload(get())); }

  void set_timing(int period) const { throw_if_failed(sparsesmith_runtime_set_timing(get(), period)); }
  void save_activity() const { throw_if_failed(sparsesmith_runtime_save_activity(get())); }

  std::vector<PassActivity> activity() const {
    std::vector<PassActivity> all;
    for (PassActivity next;; all.push_back(next)) {
      throw_if_failed(sparsesmith_runtime_activity(get(), static_cast<std::int64_t>(all.size()), &next));
      if (next.problem == nullptr) return all;
    }
  }

  sparsesmith_runtime* get() const { return runtime_.get(); }

 private:
  std::unique_ptr<sparsesmith_runtime, void (*)(sparsesmith_runtime*)> runtime_;
};

}  // namespace v1
}  // namespace sparsesmith
