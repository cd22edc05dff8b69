#include <cmath>

#include "api/call_builder.hpp"

namespace sparsesmith {
namespace {

template <class Struct>
void settle_transformer(CallBuilder& builder, const Struct& a) {
  require(a.l1 >= 2 && a.l1 <= largest_width, "l1 is {}; it must be from 2 to {}", a.l1, largest_width);
  builder.call.problem.psqt = a.psqt;
  builder.call.problem.width = a.l1 + std::clamp<std::int64_t>(a.psqt, 0, largest_width);
  builder.settle(a.positions);
}

/// All of a transformer's arrays but its tables.
template <class Struct>
void add_positions(CallBuilder& builder, const Struct& a) {
  const bool has_rows = builder.has_rows();
  builder.add_indices(slot::indices, "white_indices", a.white_indices);
  builder.add_indices(slot::second_indices, "black_indices", a.black_indices);
  builder.add_array(slot::us, "us", a.us, sizeof(float), has_rows);
  builder.add_array(slot::them, "them", a.them, sizeof(float), has_rows);
  builder.add_array(slot::psqt_indices, "psqt_indices", a.psqt_indices, sizeof(std::int64_t), has_rows);
  builder.add_bias(a);
  if (builder.is_forward()) {
    builder.add_matrix(slot::out, "l0", a.l0, a.l1, a.l0_stride, has_rows);
    builder.add_typed(slot::white_psqt, "white_psqt", a.white_psqt, has_rows);
    builder.add_typed(slot::black_psqt, "black_psqt", a.black_psqt, has_rows);
  } else {
    builder.add_matrix(slot::grad_out, "grad_l0", a.grad_l0, a.l1, a.grad_l0_stride, has_rows);
    builder.add_typed(slot::grad_white_psqt, "grad_white_psqt", a.grad_white_psqt, has_rows);
    builder.add_typed(slot::grad_black_psqt, "grad_black_psqt", a.grad_black_psqt, has_rows);
  }
}

float checked_scale(const char* name, float scale) {
  require(scale == 0 || (scale >= 0x1p-60F && scale <= 0x1p60F),
          "{} is {}; it must be 0, or from 2^-60 to 2^60", name, scale);
  return scale;
}

}  // namespace

Call make_call(const sparsesmith_sparse_linear_args* given, Direction direction, Purpose purpose) {
  const auto a = at_current_size(given);
  require(a.activation >= SPARSESMITH_NO_ACTIVATION && a.activation <= SPARSESMITH_SQUARED_CLIPPED_RELU,
          "activation is {}, which is none of the SPARSESMITH_ activations", a.activation);
  CallBuilder builder(a, Op::sparse_linear, direction, purpose);
  builder.call.problem.inputs = a.inputs;
  builder.call.problem.width = a.width;
  builder.call.problem.activation = static_cast<Activation>(a.activation);
  builder.call.problem.values = a.values != nullptr;
  builder.settle(a.rows);
  if (purpose == Purpose::size_query) return builder.call;

  builder.add_indices(slot::indices, "indices", a.indices);
  builder.add_array(slot::values, "values", a.values, sizeof(float), false);
  builder.add_table(a);
  builder.add_bias(a);
  if (builder.is_forward()) {
    builder.add_matrix(slot::out, "out", a.out, a.width, a.out_stride, builder.has_rows());
  } else {
    require(a.grad_values == nullptr, "grad_values is set, but the gradient of values is not available");
    builder.add_matrix(slot::grad_out, "grad_out", a.grad_out, a.width, a.grad_out_stride,
                       builder.has_rows());
  }
  return builder.finish();
}

Call make_call(const sparsesmith_double_transformer_args* given, Direction direction, Purpose purpose) {
  const auto a = at_current_size(given);
  CallBuilder builder(a, Op::double_transformer, direction, purpose);
  builder.call.problem.inputs = a.inputs;
  settle_transformer(builder, a);
  if (purpose == Purpose::size_query) return builder.call;
  builder.add_table(a);
  add_positions(builder, a);
  return builder.finish();
}

Call make_call(const sparsesmith_composed_transformer_args* given, Direction direction, Purpose purpose) {
  static_assert(SPARSESMITH_MAX_TABLES == max_tables);
  const auto a = at_current_size(given);
  require(a.table_count >= 1 && a.table_count <= max_tables, "table_count is {}; it must be from 1 to {}",
          a.table_count, max_tables);
  require(a.accumulate == 0, "accumulate is set, but composed-transformer only overwrites its gradients");
  CallBuilder builder(a, Op::composed_transformer, direction, purpose);
  Problem& problem = builder.call.problem;
  for (std::size_t i = 0; i < static_cast<std::size_t>(a.table_count); ++i) {
    require(a.tables[i].rows >= 1 && a.tables[i].rows <= largest_inputs,
            "tables[{}].rows is {}; it must be from 1 to {}", i, a.tables[i].rows, largest_inputs);
    problem.parts.at(i) = {a.tables[i].rows, a.tables[i].virtual_rows};
  }
  problem.inputs = total_rows(problem.parts);
  builder.call.args.weight_scale = checked_scale("weight_scale", a.weight_scale);
  builder.call.args.psqt_scale = checked_scale("psqt_scale", a.psqt_scale);
  builder.call.args.bias_scale = checked_scale("bias_scale", a.bias_scale);
  int exponent = 0;
  problem.rounding = a.weight_scale == 0                             ? Rounding::none
                     : std::frexp(a.weight_scale, &exponent) == 0.5F ? Rounding::binary
                                                                     : Rounding::other;
  settle_transformer(builder, a);
  if (purpose == Purpose::size_query) return builder.call;

  for (int i = 0; i < a.table_count; ++i) {
    const sparsesmith_table& table = a.tables[i];
    const auto add = [&](int slot, const char* name, const float* pointer, std::int64_t rows) {
      if (rows > 0) builder.add_matrix(slot + i, name, pointer, problem.width, 0, true);
    };
    if (builder.is_forward()) {
      add(slot::weight, "a table's weight", table.weight, table.rows);
      add(slot::virtual_weight, "a table's virtual_weight", table.virtual_weight, table.virtual_rows);
    } else {
      add(slot::grad_weight, "a table's grad_weight", table.grad_weight, table.rows);
      add(slot::grad_virtual_weight, "a table's grad_virtual_weight", table.grad_virtual_weight,
          table.virtual_rows);
    }
  }
  add_positions(builder, a);
  return builder.finish();
}

}  // namespace sparsesmith
