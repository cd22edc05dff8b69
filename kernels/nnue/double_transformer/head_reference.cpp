#include "kernels/nnue/double_transformer/head_reference.hpp"

#include "kernels/common/reference.hpp"
#include "kernels/nnue/double_transformer/args.h"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/double_transformer/exact_head.h";

}  // namespace

HeadReference::HeadReference(const LayerProblem& problem, ExampleOptions options,
                             const HostTensor& grad_joined)
    : workshop_(options.workshop),
      buckets_(ARGS_FIELD(DoubleTransformerArgs, head_buckets), grad_joined.rows, 1, sizeof(std::int64_t)),
      weight_(ARGS_FIELD(DoubleTransformerArgs, head_weight), problem.head, grad_joined.columns),
      bias_(ARGS_FIELD(DoubleTransformerArgs, head_bias), 1, problem.head),
      grad_out_(ARGS_FIELD(LayerArgs, grad_out), grad_joined.rows, 1) {
  // The middle buckets are the fullest, as with piece counts.
  Random random(options.seed + 1);
  for (std::int64_t p = 0; p < buckets_.rows; ++p) {
    *buckets_.row<std::int64_t>(p) = static_cast<std::int64_t>((random.uniform() + random.uniform()) / 2 *
                                                               static_cast<double>(problem.head));
  }
  // On this grid the input's gradient is exact.
  for (HostTensor* tensor : {&weight_, &bias_, &grad_out_})
    fill_as(DataType::float32, *tensor, options.seed, 1, 1.0 / 1024);
  grad_out_.strided = true;
  workshop_.run(ARGS_TYPE(HeadUpstreamArgs, header), HeadUpstreamArgs{args_for(grad_joined)},
                grad_joined.rows * grad_joined.columns);
}

ExactHeadArgs HeadReference::args_for(const HostTensor& joined) const {
  return {{},
          workshop_.read<long long>(buckets_),
          workshop_.read(weight_),
          workshop_.read(bias_),
          workshop_.read(grad_out_),
          workshop_.write(joined),
          joined.rows,
          joined.columns};
}

void HeadReference::add_to(Example& example, const HostTensor& joined) const {
  using enum Direction;
  const std::int64_t buckets = weight_.rows;
  const auto add = [&](const char* name, Direction direction, Field<Tensor> field, std::int64_t rows,
                       std::int64_t columns) {
    example.outputs.push_back(make_expectation(name, direction, field, rows, columns, direction == forward));
    return expected_in(workshop_, example.outputs.back(), relative_tolerance(1), DataType::float32);
  };
  const HeadResultArgs args{
      args_for(joined), add("l0", forward, ARGS_FIELD(LayerArgs, out), joined.rows, 1),
      add("the head's grad_weight", backward, ARGS_FIELD(DoubleTransformerArgs, grad_head_weight), buckets,
          joined.columns),
      add("the head's grad_bias", backward, ARGS_FIELD(DoubleTransformerArgs, grad_head_bias), 1, buckets)};
  workshop_.run(ARGS_TYPE(HeadResultArgs, header), args, joined.rows + buckets * (joined.columns + 1));
  example.inputs.tensors.insert(example.inputs.tensors.end(), {buckets_, weight_, bias_, grad_out_});
  for (const std::int64_t bad : {std::int64_t{-1}, buckets})
    example.inputs.bad_inputs.push_back({buckets_.field, joined.rows - 1, 8, bad, "bucket"});
}

}  // namespace sparsesmith
