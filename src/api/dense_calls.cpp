// The adapters of the bucketed layer and of its grouping.
#include "api/call_builder.hpp"
#include "kernels/dense/bucketed_linear/args.h"
#include "kernels/dense/bucketed_linear/problem.hpp"
#include "sparsesmith/dense.h"

namespace sparsesmith {

auto make_call(const sparsesmith_bucket_groups_args& a, Direction direction, Purpose purpose) {
  CallBuilder<GroupingProblem, GroupingArgs> builder(a, bucket_groups_operation(), direction, purpose);
  builder.problem.buckets = a.bucket_count;
  builder.validate(a.rows);
  builder.add_array(builder.args.buckets, "buckets", a.buckets, builder.problem.index_bytes(),
                    builder.has_rows());
  builder.add_array(builder.args.groups, "groups", a.groups, sizeof(int), true);
  return builder.finish();
}

auto make_call(sparsesmith_bucketed_linear_args a, Direction direction, Purpose purpose) {
  a.deterministic = 0;
  CallBuilder<BucketedProblem, BucketedArgs> builder(a, bucketed_linear_operation(), direction, purpose);
  const std::int64_t in = builder.problem.in_features = a.in_features,
                     out = builder.problem.out_features = a.out_features;
  builder.problem.buckets = a.bucket_count;
  builder.take_activation(a.activation, a.max_activation);
  builder.validate(a.rows);
  BucketedArgs& args = builder.args;
  const bool has_rows = builder.has_rows();
  builder.add_matrix(args.input, "input", a.input, in, a.input_stride, has_rows);
  builder.add_array(args.buckets, "buckets", a.buckets, builder.problem.index_bytes(), has_rows);
  builder.add_array(args.groups, "groups", a.groups, sizeof(int), false);
  builder.add_matrix(args.weight, "weight", a.weight, in, 0, true);
  if (builder.is_forward()) {
    builder.add_matrix(args.bias, "bias", a.bias, out, 0, false);
    builder.add_matrix(args.out, "out", a.out, out, a.out_stride, has_rows);
    return builder.finish();
  }
  builder.add_matrix(args.grad_out, "grad_out", a.grad_out, out, a.grad_out_stride, has_rows);
  builder.add_matrix(args.grad_input, "grad_input", a.grad_input, in, a.grad_input_stride, false);
  builder.add_matrix(args.grad_weight, "grad_weight", a.grad_weight, in, 0, a.grad_bias != nullptr);
  builder.add_typed(args.grad_bias, "grad_bias", a.grad_bias, false);
  return builder.finish();
}

}  // namespace sparsesmith

SPARSESMITH_DEFINE_FORWARD(bucket_groups)
SPARSESMITH_DEFINE_OPERATION(bucketed_linear)
