#include <algorithm>

#include "kernels/common/host_elements.h"
#include "kernels/common/host_fault.h"
#include "kernels/common/planning.hpp"
#include "kernels/double_transformer/operation.hpp"
#include "kernels/double_transformer/state.h"

namespace sparsesmith {
namespace {

int l1_of(const Problem& problem) {
  return static_cast<int>(problem.width - problem.psqt);
}

/// How many of the segment's columns lie before column `end`.
int count_before(Segment at, int end) {
  return std::clamp(end - at.column, 0, at.count);
}

/// Where in the segment the row's PSQT column lies, or -1.
int psqt_offset(const Problem& problem, const Args& args, Segment at) {
  const auto bucket = args.get<std::int64_t>(slot::psqt_indices)[at.row / 2];
  if (bucket < 0 || bucket >= problem.psqt) {
    report_on_host(args, psqt_fault, bucket, problem.psqt);
    return -1;
  }
  const int offset = l1_of(problem) + static_cast<int>(bucket) - at.column;
  return offset >= 0 && offset < at.count ? offset : -1;
}

void write_sums(const Problem& problem, const Args& args, Segment at, const float* sums) {
  const int l1 = l1_of(problem);
  if (at.column < l1)
    std::copy_n(sums, count_before(at, l1), transformer::saved_row(args, at.row, l1) + at.column);
  if (const int offset = psqt_offset(problem, args, at); offset >= 0) {
    element::write(static_cast<int>(problem.dtype), args.data[slot::white_psqt + at.row % 2], at.row / 2,
                   sums[offset]);
  }
}

/// Turns each position's sums into its products and, in place, into factors.
void multiply_halves(const Problem& problem, const Args& args, int first_row, int last_row) {
  const int l1 = l1_of(problem), half = l1 / 2;
  const float top = args.max_activation;
  if (first_row == 0) transformer::write_header(args, transformer::factors_format);
  for (int p = first_row / 2; p < last_row / 2; ++p) {
    const float us = args.get<float>(slot::us)[p], them = args.get<float>(slot::them)[p];
    float* white = transformer::saved_row(args, 2 * p, l1);
    float* black = white + l1;
    for (int j = 0; j < l1; ++j) {
      const float w = white[j], b = black[j];
      white[j] = transformer::mix_and_clamp(us, w, them, b, top);
      black[j] = transformer::mix_and_clamp(us, b, them, w, top);
    }
    for (const int side : {0, 1}) {
      float* x = side == 0 ? white : black;
      write_elements(problem, args.row(slot::out, static_cast<unsigned>(p)), side * half, half,
                     [&](int j) { return x[j] * x[half + j]; });
      for (int j = 0; j < half; ++j) {
        const float low = x[j], high = x[half + j];
        x[j] = transformer::factor(low, high, top);
        x[half + j] = transformer::factor(high, low, top);
      }
    }
  }
}

void read_gradient(const Problem& problem, const Args& args, Segment at, float* gradient) {
  const int l1 = l1_of(problem), half = l1 / 2, p = at.row / 2, side = at.row % 2;
  const float us = args.get<float>(slot::us)[p], them = args.get<float>(slot::them)[p];
  const float* own = transformer::saved_row(args, at.row, l1);
  const float* other = transformer::saved_row(args, at.row ^ 1, l1);
  const char* grad_l0 = args.row(slot::grad_out, static_cast<unsigned>(p));
  float other_half[widest_segment];
  int i = 0;
  for (const int start : {0, half}) {
    const int end = std::max(i, count_before(at, start + half)), offset = at.column + i - start;
    if (i == end) continue;
    read_elements(problem, grad_l0, side * half + offset, end - i, gradient + i);
    read_elements(problem, grad_l0, (1 - side) * half + offset, end - i, other_half + i);
    for (; i < end; ++i) {
      gradient[i] = us * transformer::pass_back(gradient[i], own[at.column + i]) +
                    them * transformer::pass_back(other_half[i], other[at.column + i]);
    }
  }
  std::fill(gradient + i, gradient + at.count, 0.0F);
  if (const int offset = psqt_offset(problem, args, at); offset >= 0) {
    gradient[offset] =
        element::read(static_cast<int>(problem.dtype), args.data[slot::grad_white_psqt + side], p);
  }
}

}  // namespace

Ends double_transformer_ends(const Problem& problem) {
  Ends ends;
  ends.header = "kernels/double_transformer/ends.cuh";
  ends.plain_output = "ViewSums";
  ends.finish = elementwise_step(problem, "multiply_halves", ends.header);
  ends.sliced_output = "PairedSlices";
  ends.sides = 2;
  ends.span = l1_of(problem) / 2;
  ends.gradient_header = "kernels/double_transformer/gradient.cuh";
  ends.gradient = "TransformerGradient";
  ends.borrowed_state = double_transformer_operation().saved_bytes(problem);
  ends.write_on_host = write_sums;
  ends.finish_on_host = multiply_halves;
  ends.read_on_host = read_gradient;
  return ends;
}

}  // namespace sparsesmith
