#include "kernels/common/host_elements.h"
#include "kernels/common/planning.hpp"
#include "kernels/common/slots.h"
#include "kernels/sparse_linear/activation.h"
#include "kernels/sparse_linear/operation.hpp"

namespace sparsesmith {
namespace {

static_assert(activation::squared_clipped_relu == static_cast<int>(Activation::squared_clipped_relu));

template <class Slope>
Slope* saved_slopes(const Problem& problem, const Args& args, Segment at) {
  return args.get<Slope>(slot::saved) + at.row * problem.width + at.column;
}

template <int Kind, class Slope>
void write_activated(const Problem& problem, const Args& args, Segment at, const float* sums) {
  const float top = args.max_activation;
  write_elements(problem, args.row(slot::out, static_cast<unsigned>(at.row)), at.column, at.count,
                 [&](int i) { return activation::apply(Kind, sums[i], top); });
  if (Kind == activation::none || args.data[slot::saved] == nullptr) return;
  auto* slopes = saved_slopes<Slope>(problem, args, at);
  for (int i = 0; i < at.count; ++i) slopes[i] = static_cast<Slope>(activation::slope(Kind, sums[i], top));
}

template <int Kind, class Slope>
void read_activated(const Problem& problem, const Args& args, Segment at, float* gradient) {
  read_elements(problem, args.row(slot::grad_out, static_cast<unsigned>(at.row)), at.column, at.count,
                gradient);
  if constexpr (Kind != activation::none) {
    const auto* slopes = saved_slopes<Slope>(problem, args, at);
    for (int i = 0; i < at.count; ++i) gradient[i] = activation::pass_back(gradient[i], slopes[i]);
  }
}

template <int Kind, class Slope>
void use_on_host(Ends& ends) {
  ends.write_on_host = write_activated<Kind, Slope>;
  ends.read_on_host = read_activated<Kind, Slope>;
}

}  // namespace

Ends sparse_linear_ends(const Problem& problem) {
  Ends ends;
  ends.header = "kernels/sparse_linear/ends.cuh";
  ends.fused_output = "ActivatedOutput";
  ends.plain_output = "PlainOutput";
  ends.sliced_output = "ActivatedSlices";
  ends.span = problem.width;
  ends.gradient_header = ends.header;
  ends.gradient = "ActivatedGradient";
  if (problem.activation != Activation::none)
    ends.finish = elementwise_step(problem, "activate_in_place", ends.header);
  switch (problem.activation) {
    case Activation::none:
      use_on_host<activation::none, unsigned char>(ends);
      break;
    case Activation::relu:
      use_on_host<activation::relu, unsigned char>(ends);
      break;
    case Activation::clipped_relu:
      use_on_host<activation::clipped_relu, unsigned char>(ends);
      break;
    case Activation::squared_clipped_relu:
      use_on_host<activation::squared_clipped_relu, float>(ends);
      break;
  }
  return ends;
}

}  // namespace sparsesmith
