// The adapters of the embedding operations.
#include "api/embedding_calls.hpp"

#include "api/call_builder.hpp"
#include "kernels/embedding/embedding_bag/args.h"
#include "kernels/embedding/embedding_linear/args.h"

namespace sparsesmith {
namespace {

template <class Builder, class Struct>
void take_table_shape(Builder& builder, const Struct& a) {
  require(a.gradient >= SPARSESMITH_DENSE_GRADIENT && a.gradient <= SPARSESMITH_NO_GRADIENT,
          "gradient is {}; use SPARSESMITH_DENSE_GRADIENT, SPARSESMITH_SPARSE_GRADIENT or "
          "SPARSESMITH_NO_GRADIENT",
          a.gradient);
  LookupProblem& problem = builder.problem;
  problem.inputs = a.inputs;
  problem.width = a.width;
  problem.gradient = static_cast<TableGradient>(a.gradient);
  builder.args.saved.data = nullptr;
  builder.args.padding_index = -1;
}

template <class Builder, class Struct>
void add_table_gradient(Builder& builder, const Struct& a) {
  const TableGradient gradient = builder.problem.gradient;
  if (gradient == TableGradient::none) return;
  const bool has_entries = builder.args.entries > 0, sparse = gradient == TableGradient::sparse;
  builder.add_matrix(builder.args.grad_weight, "grad_weight", a.grad_weight, a.width, a.grad_weight_stride,
                     has_entries || !sparse);
  builder.add_array(builder.args.grad_rows, "grad_rows", a.grad_rows, sizeof(std::int64_t),
                    sparse && has_entries);
  builder.add_array(builder.args.grad_row_count, "grad_row_count", a.grad_row_count, sizeof(std::int64_t),
                    sparse);
}

/// Takes all of a lookup but its table and its outputs.
template <class Builder>
void begin_lookup(Builder& builder, const sparsesmith_embedding_args& a) {
  require(a.pooling >= SPARSESMITH_NO_POOLING && a.pooling <= SPARSESMITH_MEAN,
          "pooling is {}; use SPARSESMITH_NO_POOLING, SPARSESMITH_SUM or SPARSESMITH_MEAN", a.pooling);
  const bool pools = a.pooling != SPARSESMITH_NO_POOLING, ragged = a.offsets != nullptr;
  const std::int64_t entries = pools ? a.entries : a.rows;
  require(entries >= 0 && entries <= largest_entries, "there are {} indices; there must be from 0 to {}",
          entries, largest_entries);
  require(a.rows > 0 ? ragged || entries % a.rows == 0 : entries == 0, "{} entries do not make {} bags{}",
          entries, a.rows, ragged ? "" : " of one length");
  require(a.include_last_offset == 0 || ragged, "include_last_offset is set, but offsets is NULL");
  take_table_shape(builder, a);
  LookupProblem& problem = builder.problem;
  problem.max_active = ceil_div(entries, std::max<std::int64_t>(a.rows, 1));
  problem.values = a.per_sample_weights != nullptr || a.weights_gradient != 0;
  problem.pooling = static_cast<Pooling>(a.pooling);
  problem.offsets = ragged;
  problem.values_gradient = a.weights_gradient != 0;
  builder.validate(a.rows);
  builder.args.entries = static_cast<int>(entries);
  builder.args.negative_is_bad = a.negative_is_bad != 0 ? 1 : 0;
  if (a.has_padding_idx != 0) {
    require(a.padding_idx >= 0 && a.padding_idx < a.inputs, "padding_idx is {}; the table has {} rows",
            a.padding_idx, a.inputs);
    builder.args.padding_index = static_cast<int>(a.padding_idx);
  }
  const std::int64_t index_bytes = problem.index_bytes();
  builder.add_array(builder.args.indices, "indices", a.indices, index_bytes, entries > 0);
  builder.add_array(builder.args.offsets, "offsets", a.offsets, index_bytes, false);
  builder.add_array(builder.args.values, "per_sample_weights", a.per_sample_weights, sizeof(float),
                    problem.values && entries > 0);
  if (a.include_last_offset != 0)
    builder.args.last_offset.data = elements<char>(builder.args.offsets) + a.rows * index_bytes;
}

}  // namespace

auto make_call(const sparsesmith_embedding_args& a, Direction direction, Purpose purpose) {
  CallBuilder<LookupProblem, EmbeddingBagArgs> builder(
      a, a.pooling == SPARSESMITH_NO_POOLING ? embedding_operation() : embedding_bag_operation(), direction,
      purpose);
  begin_lookup(builder, a);
  if (builder.is_forward() || a.weights_gradient != 0)
    builder.add_matrix(builder.args.weight, "weight", a.weight, a.width, a.weight_stride, true);
  if (builder.is_forward()) {
    builder.add_matrix(builder.args.out, "out", a.out, a.width, a.out_stride, builder.has_rows());
    return builder.finish();
  }
  require(Problem(builder.problem).directions().size() > 1,
          "there is no backward pass, since no gradient is wanted");
  builder.add_matrix(builder.args.grad_out, "grad_out", a.grad_out, a.width, a.grad_out_stride,
                     builder.has_rows());
  add_table_gradient(builder, a);
  builder.add_array(builder.args.grad_values, "grad_per_sample_weights", a.grad_per_sample_weights,
                    sizeof(float), a.weights_gradient != 0 && builder.args.entries > 0);
  return builder.finish();
}

TableCall make_table_call(const sparsesmith_embedding_args* given, TableUse use) {
  const auto a = at_current_size(given);
  CallBuilder<LookupProblem, PreparedTableArgs> builder(a, prepared_table_operation(), Direction::forward,
                                                        Purpose::launch);
  begin_lookup(builder, a);
  if (use == TableUse::look_up)
    builder.add_matrix(builder.args.out, "out", a.out, a.width, a.out_stride, builder.has_rows());
  if (use == TableUse::create) {
    // The caller's table is only copied, so its alignment selects no kernel.
    const int alignment = builder.problem.alignment;
    builder.add_matrix(builder.args.weight, "weight", a.weight, a.width, a.weight_stride, true);
    builder.problem.alignment = alignment;
  }
  return builder.finish();
}

auto make_call(const sparsesmith_embedding_linear_args& a, Direction direction, Purpose purpose) {
  CallBuilder<LookupProblem, EmbeddingLinearArgs> builder(a, embedding_linear_operation(), direction,
                                                          purpose);
  take_table_shape(builder, a);
  builder.problem.outputs = a.outputs;
  builder.problem.tf32 = a.allow_tf32 != 0;
  builder.validate(a.rows);
  builder.args.entries = builder.args.rows;
  builder.add_array(builder.args.indices, "indices", a.indices, builder.problem.index_bytes(),
                    builder.has_rows());
  builder.add_array(builder.args.known_count, "distinct_rows", a.distinct_rows, sizeof(std::int64_t), false);
  builder.add_matrix(builder.args.weight, "weight", a.weight, a.width, a.weight_stride, true);
  builder.add_matrix(builder.args.dense_weight, "dense_weight", a.dense_weight, a.width,
                     a.dense_weight_stride, true);
  if (builder.is_forward()) {
    builder.problem.bias = a.dense_bias != nullptr;
    builder.add_matrix(builder.args.bias, "dense_bias", a.dense_bias, a.outputs, 0, false);
    builder.add_matrix(builder.args.out, "out", a.out, a.outputs, a.out_stride, builder.has_rows());
    if (purpose == Purpose::launch && a.distinct_rows != nullptr) *a.distinct_rows = -1;
    return builder.finish();
  }
  builder.problem.bias =
      a.grad_dense_bias != nullptr || (builder.awaits_gradients(a.grad_out) && a.dense_bias != nullptr);
  builder.add_matrix(builder.args.grad_bias, "grad_dense_bias", a.grad_dense_bias, a.outputs, 0, false);
  builder.add_matrix(builder.args.grad_dense_weight, "grad_dense_weight", a.grad_dense_weight, a.width, 0,
                     true);
  builder.add_matrix(builder.args.grad_out, "grad_out", a.grad_out, a.outputs, a.grad_out_stride,
                     builder.has_rows());
  add_table_gradient(builder, a);
  return builder.finish();
}

}  // namespace sparsesmith

SPARSESMITH_DEFINE_OPERATION(embedding)
SPARSESMITH_DEFINE_OPERATION(embedding_linear)
