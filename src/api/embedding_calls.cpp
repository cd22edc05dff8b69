#include "api/call_builder.hpp"
#include "kernels/embedding/slots.h"

namespace sparsesmith {
namespace {

template <class Struct>
void take_table_shape(CallBuilder& builder, const Struct& a) {
  require(a.accumulate == 0,
          "accumulate is set, but the embedding operations only overwrite their gradients");
  require(a.gradient >= SPARSESMITH_DENSE_GRADIENT && a.gradient <= SPARSESMITH_NO_GRADIENT,
          "gradient is {}; use SPARSESMITH_DENSE_GRADIENT, SPARSESMITH_SPARSE_GRADIENT or "
          "SPARSESMITH_NO_GRADIENT",
          a.gradient);
  Problem& problem = builder.call.problem;
  problem.inputs = a.inputs;
  problem.width = a.width;
  problem.embedding.gradient = static_cast<TableGradient>(a.gradient);
  builder.call.args.data[slot::saved] = nullptr;
  builder.call.args.padding_index = -1;
}

template <class Struct>
void add_table_gradient(CallBuilder& builder, const Struct& a) {
  const TableGradient gradient = builder.call.problem.embedding.gradient;
  if (gradient == TableGradient::none) return;
  const bool has_entries = builder.call.args.entries > 0, sparse = gradient == TableGradient::sparse;
  builder.add_matrix(slot::grad_weight, "grad_weight", a.grad_weight, a.width, a.grad_weight_stride,
                     has_entries || !sparse);
  builder.add_array(slot::grad_rows, "grad_rows", a.grad_rows, sizeof(std::int64_t), sparse && has_entries);
  builder.add_array(slot::grad_row_count, "grad_row_count", a.grad_row_count, sizeof(std::int64_t), sparse);
}

/// All of a lookup but its table and its outputs.
CallBuilder begin_lookup(const sparsesmith_embedding_args& a, bool served, Direction direction,
                         Purpose purpose) {
  require(a.pooling >= SPARSESMITH_NO_POOLING && a.pooling <= SPARSESMITH_MEAN,
          "pooling is {}; use SPARSESMITH_NO_POOLING, SPARSESMITH_SUM or SPARSESMITH_MEAN", a.pooling);
  const bool pools = a.pooling != SPARSESMITH_NO_POOLING, ragged = a.offsets != nullptr;
  const std::int64_t entries = pools ? a.entries : a.rows;
  require(entries >= 0 && entries <= largest_entries, "there are {} indices; there must be from 0 to {}",
          entries, largest_entries);
  require(a.rows > 0 ? ragged || entries % a.rows == 0 : entries == 0, "{} entries do not make {} bags{}",
          entries, a.rows, ragged ? "" : " of one length");
  require(a.include_last_offset == 0 || ragged, "include_last_offset is set, but offsets is NULL");
  CallBuilder builder(a,
                      served  ? Op::prepared_table
                      : pools ? Op::embedding_bag
                              : Op::embedding,
                      direction, purpose);
  take_table_shape(builder, a);
  Problem& problem = builder.call.problem;
  problem.max_active = ceil_div(entries, std::max<std::int64_t>(a.rows, 1));
  problem.values = a.per_sample_weights != nullptr || a.weights_gradient != 0;
  problem.embedding.pooling = static_cast<Pooling>(a.pooling);
  problem.embedding.offsets = ragged;
  problem.embedding.values_gradient = a.weights_gradient != 0;
  builder.settle(a.rows);
  builder.call.args.entries = static_cast<int>(entries);
  if (a.has_padding_idx != 0) {
    require(a.padding_idx >= 0 && a.padding_idx < a.inputs, "padding_idx is {}; the table has {} rows",
            a.padding_idx, a.inputs);
    builder.call.args.padding_index = static_cast<int>(a.padding_idx);
  }
  const std::uintptr_t index_bytes = problem.index_type == IndexType::int64 ? 8 : 4;
  builder.add_array(slot::indices, "indices", a.indices, index_bytes, entries > 0);
  builder.add_array(slot::offsets, "offsets", a.offsets, index_bytes, false);
  builder.add_array(slot::values, "per_sample_weights", a.per_sample_weights, sizeof(float),
                    problem.values && entries > 0);
  if (a.include_last_offset != 0)
    builder.call.args.data[slot::last_offset] =
        builder.call.args.get<char>(slot::offsets) + a.rows * static_cast<std::int64_t>(index_bytes);
  return builder;
}

}  // namespace

Call make_call(const sparsesmith_embedding_args* given, Direction direction, Purpose purpose) {
  const auto a = at_current_size(given);
  CallBuilder builder = begin_lookup(a, false, direction, purpose);
  if (builder.is_forward() || a.weights_gradient != 0)
    builder.add_matrix(slot::weight, "weight", a.weight, a.width, a.weight_stride, true);
  if (builder.is_forward()) {
    builder.add_matrix(slot::out, "out", a.out, a.width, a.out_stride, builder.has_rows());
    return builder.finish();
  }
  require(builder.call.problem.directions().size() > 1,
          "there is no backward pass, since no gradient is wanted");
  builder.add_matrix(slot::grad_out, "grad_out", a.grad_out, a.width, a.grad_out_stride, builder.has_rows());
  add_table_gradient(builder, a);
  builder.add_array(slot::grad_values, "grad_per_sample_weights", a.grad_per_sample_weights, sizeof(float),
                    a.weights_gradient != 0 && builder.call.args.entries > 0);
  return builder.finish();
}

Call make_table_call(const sparsesmith_embedding_args* given, TableUse use) {
  const auto a = at_current_size(given);
  CallBuilder builder = begin_lookup(a, true, Direction::forward, Purpose::launch);
  if (use == TableUse::look_up)
    builder.add_matrix(slot::out, "out", a.out, a.width, a.out_stride, builder.has_rows());
  if (use == TableUse::create) {
    // The caller's table is only copied, so its alignment selects no kernel.
    const int alignment = builder.call.problem.alignment;
    builder.add_matrix(slot::weight, "weight", a.weight, a.width, a.weight_stride, true);
    builder.call.problem.alignment = alignment;
  }
  return builder.finish();
}

Call make_call(const sparsesmith_embedding_linear_args* given, Direction direction, Purpose purpose) {
  const auto a = at_current_size(given);
  CallBuilder builder(a, Op::embedding_linear, direction, purpose);
  take_table_shape(builder, a);
  Call& call = builder.call;
  call.problem.embedding.outputs = a.outputs;
  call.problem.embedding.tf32 = a.allow_tf32 != 0;
  builder.settle(a.rows);
  call.args.entries = call.args.rows;
  builder.add_indices(slot::indices, "indices", a.indices);
  builder.add_array(slot::known_count, "distinct_rows", a.distinct_rows, sizeof(std::int64_t), false);
  builder.add_matrix(slot::weight, "weight", a.weight, a.width, a.weight_stride, true);
  builder.add_matrix(slot::dense_weight, "dense_weight", a.dense_weight, a.width, a.dense_weight_stride,
                     true);
  if (builder.is_forward()) {
    call.problem.bias = a.dense_bias != nullptr;
    builder.add_matrix(slot::bias, "dense_bias", a.dense_bias, a.outputs, 0, false);
    builder.add_matrix(slot::out, "out", a.out, a.outputs, a.out_stride, builder.has_rows());
    if (purpose == Purpose::launch && a.distinct_rows != nullptr) *a.distinct_rows = -1;
    return builder.finish();
  }
  call.problem.bias = a.grad_dense_bias != nullptr;
  builder.add_matrix(slot::grad_bias, "grad_dense_bias", a.grad_dense_bias, a.outputs, 0, false);
  builder.add_matrix(slot::grad_dense_weight, "grad_dense_weight", a.grad_dense_weight, a.width, 0, true);
  builder.add_matrix(slot::grad_out, "grad_out", a.grad_out, a.outputs, a.grad_out_stride,
                     builder.has_rows());
  add_table_gradient(builder, a);
  return builder.finish();
}

}  // namespace sparsesmith
