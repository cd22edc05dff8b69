#include "kernels/common/activation.h"
#include "kernels/common/host_elements.h"
#include "kernels/nnue/planning/planning.hpp"
#include "kernels/nnue/sparse_linear/operation.hpp"

namespace sparsesmith {
namespace {

static_assert(activation::squared_clipped_relu == static_cast<int>(Activation::squared_clipped_relu));

template <class Slope>
Slope* saved_slopes(const LayerProblem& problem, const Args& args, ColumnRange at) {
  return elements<Slope>(args.saved) + at.row * problem.width + at.column;
}

template <int Kind, class Slope>
void write_activated(const LayerProblem& problem, const Args& given, ColumnRange at, const float* sums) {
  const auto& args = args_as<SparseLinearArgs>(given);
  const float top = args.max_activation;
  write_elements(problem, args.out.row(static_cast<unsigned>(at.row)), at.column, at.count,
                 [&](int i) { return activation::apply(Kind, sums[i], top); });
  if (Kind == activation::none || args.saved.data == nullptr) return;
  auto* slopes = saved_slopes<Slope>(problem, args, at);
  for (int i = 0; i < at.count; ++i) slopes[i] = static_cast<Slope>(activation::slope(Kind, sums[i], top));
}

template <int Kind, class Slope>
void read_activated(const LayerProblem& problem, const Args& given, ColumnRange at, float* gradient) {
  const auto& args = args_as<SparseLinearArgs>(given);
  read_elements(problem, args.grad_out.row(static_cast<unsigned>(at.row)), at.column, at.count, gradient);
  if constexpr (Kind != activation::none) {
    const auto* slopes = saved_slopes<Slope>(problem, args, at);
    for (int i = 0; i < at.count; ++i) gradient[i] = activation::pass_back(gradient[i], slopes[i]);
  }
}

template <int Kind, class Slope>
void use_on_host(Stages& stages) {
  stages.write_on_host = write_activated<Kind, Slope>;
  stages.read_on_host = read_activated<Kind, Slope>;
}

}  // namespace

Stages sparse_linear_stages(const LayerProblem& problem) {
  Stages stages;
  stages.epilogue_header = "kernels/nnue/sparse_linear/stages.cuh";
  stages.fused_epilogue = "ActivatedEpilogue";
  stages.plain_epilogue = "PlainEpilogue";
  stages.sliced_epilogue = "ActivatedSlices";
  stages.span = problem.width;
  stages.prologue_header = stages.epilogue_header;
  stages.prologue = "ActivatedPrologue";
  if (problem.activation != Activation::none)
    stages.finish = elementwise_step(problem, "activate_in_place", stages.epilogue_header);
  switch (problem.activation) {
    case Activation::none:
      use_on_host<activation::none, unsigned char>(stages);
      break;
    case Activation::relu:
      use_on_host<activation::relu, unsigned char>(stages);
      break;
    case Activation::clipped_relu:
      use_on_host<activation::clipped_relu, unsigned char>(stages);
      break;
    case Activation::squared_clipped_relu:
      use_on_host<activation::squared_clipped_relu, float>(stages);
      break;
  }
  return stages;
}

}  // namespace sparsesmith
