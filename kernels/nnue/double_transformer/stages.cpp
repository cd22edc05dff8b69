#include <algorithm>

#include "kernels/common/host_elements.h"
#include "kernels/common/host_fault.h"
#include "kernels/nnue/double_transformer/operation.hpp"
#include "kernels/nnue/double_transformer/state.h"
#include "kernels/nnue/planning/planning.hpp"

namespace sparsesmith {
namespace {

int l1_of(const LayerProblem& problem) {
  return static_cast<int>(problem.l1());
}

/// Where in the range the row's PSQT column lies, or -1.
int psqt_offset(const LayerProblem& problem, const DoubleTransformerArgs& args, ColumnRange at) {
  if (problem.psqt == 0) return -1;
  const auto bucket = elements<std::int64_t>(args.psqt_indices)[at.row / 2];
  if (bucket < 0 || bucket >= problem.psqt) {
    report_on_host(args, psqt_fault, bucket, problem.psqt);
    return -1;
  }
  const int offset = l1_of(problem) + static_cast<int>(bucket) - at.column;
  return offset >= 0 && offset < at.count ? offset : -1;
}

void write_sums(const LayerProblem& problem, const Args& given, ColumnRange at, const float* sums) {
  const auto& args = args_as<DoubleTransformerArgs>(given);
  const int l1 = l1_of(problem);
  if (at.column < l1)
    std::copy_n(sums, columns_before(at, l1), transformer::saved_row(args, at.row, l1) + at.column);
  if (const int offset = psqt_offset(problem, args, at); offset >= 0) {
    element::write(static_cast<int>(problem.dtype),
                   (at.row % 2 == 0 ? args.white_psqt : args.black_psqt).data, at.row / 2, sums[offset]);
  }
}

/// Turns each position's sums into its products and, in place, into factors.
void multiply_halves(const LayerProblem& problem, const Args& given, int first_row, int last_row) {
  const auto& args = args_as<DoubleTransformerArgs>(given);
  const int l1 = l1_of(problem), half = l1 / 2;
  if (first_row == 0) transformer::write_header(args, transformer::factors_format);
  for (int p = first_row / 2; p < last_row / 2; ++p) {
    const float us = elements<float>(args.us)[p], them = elements<float>(args.them)[p];
    float* white = transformer::saved_row(args, 2 * p, l1);
    float* black = white + l1;
    for (int j = 0; j < l1; ++j) {
      const float w = white[j], b = black[j];
      white[j] = transformer::mix_and_clamp(args, us, w, them, b);
      black[j] = transformer::mix_and_clamp(args, us, b, them, w);
    }
    for (const int side : {0, 1}) {
      float* x = side == 0 ? white : black;
      write_elements(problem, args.out.row(static_cast<unsigned>(p)), side * half, half, [&](int j) {
        const float product = transformer::product(x[j], x[half + j]);
        return args.l0_unit * (args.l0_steps == 0 ? product : transformer::whole_steps(args, product));
      });
      for (int j = 0; j < half; ++j) {
        const float low = x[j], high = x[half + j];
        x[j] = transformer::factor(args, low, high);
        x[half + j] = transformer::factor(args, high, low);
      }
    }
  }
}

void read_gradient(const LayerProblem& problem, const Args& given, ColumnRange at, float* gradient) {
  const auto& args = args_as<DoubleTransformerArgs>(given);
  const int l1 = l1_of(problem), half = l1 / 2, p = at.row / 2, side = at.row % 2;
  const float us = elements<float>(args.us)[p], them = elements<float>(args.them)[p];
  const float* own = transformer::saved_row(args, at.row, l1);
  const float* other = transformer::saved_row(args, at.row ^ 1, l1);
  const char* grad_l0 = args.grad_out.row(static_cast<unsigned>(p));
  float other_half[widest_range];
  int i = 0;
  for (const int start : {0, half}) {
    const int end = std::max(i, columns_before(at, start + half)), offset = at.column + i - start;
    if (i == end) continue;
    read_elements(problem, grad_l0, side * half + offset, end - i, gradient + i);
    read_elements(problem, grad_l0, (1 - side) * half + offset, end - i, other_half + i);
    for (; i < end; ++i) {
      gradient[i] = us * transformer::pass_back(gradient[i], own[at.column + i]) +
                    them * transformer::pass_back(other_half[i], other[at.column + i]);
    }
  }
  read_psqt_on_host(problem, args, at, gradient);
}

}  // namespace

void read_psqt_on_host(const LayerProblem& problem, const Args& given, ColumnRange at, float* gradient) {
  const auto& args = args_as<DoubleTransformerArgs>(given);
  std::fill(gradient + columns_before(at, l1_of(problem)), gradient + at.count, 0.0F);
  if (const int offset = psqt_offset(problem, args, at); offset >= 0) {
    gradient[offset] =
        element::read(static_cast<int>(problem.dtype),
                      (at.row % 2 == 0 ? args.grad_white_psqt : args.grad_black_psqt).data, at.row / 2);
  }
}

Stages DoubleTransformer::stages(const LayerProblem& problem) const {
  Stages stages;
  stages.epilogue_header = "kernels/nnue/double_transformer/epilogue.cuh";
  stages.plain_epilogue = "ViewSums";
  stages.finish = elementwise_step(problem, "multiply_halves", stages.epilogue_header);
  stages.sliced_epilogue = "PairedSlices";
  stages.sides = 2;
  stages.span = l1_of(problem) / 2;
  stages.prologue_header = "kernels/nnue/double_transformer/prologue.cuh";
  stages.prologue = "TransformerPrologue";
  stages.borrowed_state = saved_bytes(problem);
  stages.write_on_host = write_sums;
  stages.finish_on_host = multiply_halves;
  stages.read_on_host = read_gradient;
  return problem.joined ? with_joined_output(std::move(stages), problem) : stages;
}

}  // namespace sparsesmith
