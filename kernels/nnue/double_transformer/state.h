// The arithmetic and the saved state of the double transformer, shared by the GPU and CPU kernels.
//
// The state is a header and then room for L1 floats for each index row. The header names the format, so a
// backward pass always reads the state as its own forward pass wrote it, whichever winners ran.
#pragma once

#include "core/elements.h"
#include "kernels/nnue/double_transformer/args.h"

namespace sparsesmith::transformer {

constexpr int header_bytes = 128;

enum Format : int {
  sums_format = 1,     ///< The view's sums. Backward mixes and clamps them again.
  factors_format = 2,  ///< The state has the `factor` of each clamped value in the row's half of the output.
  /// The same, as a byte that counts the header's unit and is 0 where the clamp passes no gradient. A row has
  /// four bytes of the low half, then the four that match them in the high half, and so on.
  bytes_format = 3
};

SPARSESMITH_SHARED int& saved_format(const Args& args) {
  return *elements<int>(args.saved);
}

/// All of the header is written, so that equal inputs give an equal state.
SPARSESMITH_SHARED void write_header(const Args& args, int format) {
  for (unsigned word = 0; word < header_bytes / sizeof format; ++word)
    elements<int>(args.saved)[word] = format;
}

SPARSESMITH_SHARED float* saved_row(const Args& args, int row, int l1) {
  return reinterpret_cast<float*>(elements<char>(args.saved) + header_bytes) +
         static_cast<long long>(row) * l1;
}

SPARSESMITH_SHARED float& byte_unit(const Args& args) {
  return elements<float>(args.saved)[1];
}

/// The eight bytes of columns `offset` to `offset` + 3 of both halves.
SPARSESMITH_SHARED char* saved_bytes(const Args& args, int row, int offset, int l1) {
  return elements<char>(args.saved) + header_bytes + static_cast<long long>(row) * l1 + 2 * offset;
}

SPARSESMITH_SHARED float size(float x) {
#ifdef __CUDA_ARCH__
  return fabsf(x);
#else
  return __builtin_fabsf(x);
#endif
}

/// Forward and backward must round alike, or they could disagree about a bound. So no product is left for
/// the compiler to fuse; each is rounded, as in PyTorch.
SPARSESMITH_SHARED float mix(float us, float own, float them, float other) {
#ifdef __CUDA_ARCH__
  return __fadd_rn(__fmul_rn(us, own), __fmul_rn(them, other));
#else
  return us * own + them * other;
#endif
}

/// The result's magnitude is the clamped value. Its sign bit is set where the clamp passes no gradient.
SPARSESMITH_SHARED float mix_and_clamp(const DoubleTransformerArgs& args, float us, float own, float them,
                                       float other) {
  const float mixed = mix(us, own, them, other);
  // One nested condition would compile to a branch for each element.
  const float top = -args.max_activation, raised = mixed < args.lowest_open ? -0.0F : size(mixed);
  return mixed > args.highest_open ? top : raised;
}

SPARSESMITH_SHARED float product(float x, float partner) {
  return size(x) * size(partner);
}

/// The steps of l0 in a product. Each operation before the floor is rounded, as in PyTorch.
SPARSESMITH_SHARED float whole_steps(const DoubleTransformerArgs& args, float product) {
#ifdef __CUDA_ARCH__
  return floorf(__fadd_rn(__fmul_rn(product, args.l0_steps), args.l0_offset));
#else
  return __builtin_floorf(product * args.l0_steps + args.l0_offset);
#endif
}

/// The derivative of the output of x * partner by x's sum, or -1 where the clamp passes no gradient. No scale
/// is negative.
SPARSESMITH_SHARED float factor(const DoubleTransformerArgs& args, float x, float partner) {
  return element::bits_of(x) >> 31 != 0 ? -1 : size(partner) * args.l0_scale;
}

SPARSESMITH_SHARED float pass_back(float gradient, float factor) {
  return factor < 0 ? 0 : gradient * factor;
}

}  // namespace sparsesmith::transformer
