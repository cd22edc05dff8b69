#pragma once

#include "runtime/runtime.hpp"

namespace sparsesmith {

/// A call as code builds it that knows the operation: with its problem struct P and its argument struct A.
template <class P, class A>
struct TypedCall {
  int ordinal = cpu_ordinal;
  P problem;
  mutable A args{};  ///< A launch binds the scratch regions and the fault here.
  void* stream = nullptr;
  void* workspace = nullptr;
  std::int64_t workspace_bytes = 0;

  /// The call as the runtime takes it. It refers to `args`, and so must not outlive this object.
  operator Call() const { return {ordinal, problem, args, stream, workspace, workspace_bytes}; }
};

}  // namespace sparsesmith
