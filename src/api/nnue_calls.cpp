// The adapters of the NNUE layers.
#include <cmath>
#include <limits>

#include "api/call_builder.hpp"
#include "kernels/nnue/composed_transformer/operation.hpp"
#include "kernels/nnue/double_transformer/operation.hpp"
#include "kernels/nnue/sparse_linear/operation.hpp"

namespace sparsesmith {
namespace {

template <class Builder, class Struct>
void take_rows(Builder& builder, const Struct& a) {
  require(a.max_activation >= 0, "max_activation is {}; it must be positive", a.max_activation);
  builder.problem.max_active = a.max_active;
  builder.args.max_activation = a.max_activation == 0 ? 1 : a.max_activation;
}

template <class Builder>
void add_indices(Builder& builder, Tensor& tensor, const char* name, const void* pointer) {
  builder.add_array(tensor, name, pointer, builder.problem.index_bytes(),
                    builder.has_rows() && builder.problem.max_active > 0);
}

/// Adds the table, or going backward its gradient.
template <class Builder, class Struct>
void add_table(Builder& builder, const Struct& a) {
  const std::int64_t width = builder.problem.width;
  if (builder.is_forward())
    return builder.add_matrix(builder.args.weight, "weight", a.weight, width, a.weight_stride, true);
  builder.add_matrix(builder.args.grad_weight, "grad_weight", a.grad_weight, width, a.grad_weight_stride,
                     true);
}

template <class Builder, class Struct>
void add_bias(Builder& builder, const Struct& a, const void* grad_out) {
  const bool is_forward = builder.is_forward();
  const void* pointer = is_forward ? a.bias : a.grad_bias;
  builder.add_matrix(is_forward ? builder.args.bias : builder.args.grad_bias,
                     is_forward ? "bias" : "grad_bias", pointer, builder.problem.width, 0, false);
  builder.problem.bias = pointer != nullptr || (builder.awaits_gradients(grad_out) && a.bias != nullptr);
}

float checked_scale(const char* name, float scale) {
  require(scale == 0 || (scale >= 0x1p-60F && scale <= 0x1p60F),
          "{} is {}; it must be 0, or from 2^-60 to 2^60", name, scale);
  return scale;
}

void take_rounding(DoubleTransformerArgs& args, const sparsesmith_output_rounding& rounding) {
  require(rounding.offset >= 0 && rounding.offset <= 1, "l0's offset is {}; it must be from 0 to 1",
          rounding.offset);
  args.l0_steps = checked_scale("l0's steps", rounding.steps);
  args.l0_offset = rounding.offset;
  args.l0_scale = rounding.scale == 0 ? 1 : checked_scale("l0's scale", rounding.scale);
  args.l0_unit = args.l0_steps == 0 ? args.l0_scale : args.l0_scale / args.l0_steps;
}

template <class Builder, class Struct>
void validate_transformer(Builder& builder, const Struct& a) {
  require(a.l1 >= 2 && a.l1 <= largest_width, "l1 is {}; it must be from 2 to {}", a.l1, largest_width);
  take_rounding(builder.args, a.l0_rounding);
  const float top = builder.args.max_activation;
  // The least normal number stands for the least above zero, which a thread that flushes denormals lacks.
  builder.args.lowest_open = a.gradient_at_bounds != 0 ? 0 : std::numeric_limits<float>::min();
  builder.args.highest_open = a.gradient_at_bounds != 0 ? top : std::nextafter(top, 0.0F);
  builder.problem.psqt = a.psqt;
  builder.problem.width = a.l1 + std::clamp<std::int64_t>(a.psqt, 0, largest_width);
  builder.validate(a.positions);
}

/// All of a transformer's arrays but its tables.
template <class Builder, class Struct>
void add_positions(Builder& builder, const Struct& a) {
  const bool has_rows = builder.has_rows();
  add_indices(builder, builder.args.indices, "white_indices", a.white_indices);
  add_indices(builder, builder.args.second_indices, "black_indices", a.black_indices);
  builder.add_array(builder.args.us, "us", a.us, sizeof(float), has_rows);
  builder.add_array(builder.args.them, "them", a.them, sizeof(float), has_rows);
  builder.add_array(builder.args.psqt_indices, "psqt_indices", a.psqt_indices, sizeof(std::int64_t),
                    has_rows);
  add_bias(builder, a, a.grad_l0);
  if (builder.is_forward()) {
    builder.add_matrix(builder.args.out, "l0", a.l0, a.l1, a.l0_stride, has_rows);
    builder.add_typed(builder.args.white_psqt, "white_psqt", a.white_psqt, has_rows);
    builder.add_typed(builder.args.black_psqt, "black_psqt", a.black_psqt, has_rows);
  } else {
    builder.add_matrix(builder.args.grad_out, "grad_l0", a.grad_l0, a.l1, a.grad_l0_stride, has_rows);
    builder.add_typed(builder.args.grad_white_psqt, "grad_white_psqt", a.grad_white_psqt, has_rows);
    builder.add_typed(builder.args.grad_black_psqt, "grad_black_psqt", a.grad_black_psqt, has_rows);
  }
}

}  // namespace

auto make_call(const sparsesmith_sparse_linear_args& a, Direction direction, Purpose purpose) {
  require(a.activation >= SPARSESMITH_NO_ACTIVATION && a.activation <= SPARSESMITH_SQUARED_CLIPPED_RELU,
          "activation is {}, which is none of the SPARSESMITH_ activations", a.activation);
  CallBuilder<LayerProblem, SparseLinearArgs> builder(a, sparse_linear_operation(), direction, purpose);
  take_rows(builder, a);
  builder.problem.inputs = a.inputs;
  builder.problem.width = a.width;
  builder.problem.activation = static_cast<Activation>(a.activation);
  builder.problem.values = a.values != nullptr;
  builder.validate(a.rows);
  if (purpose == Purpose::size_query) return builder.call;

  add_indices(builder, builder.args.indices, "indices", a.indices);
  builder.add_array(builder.args.values, "values", a.values, sizeof(float), false);
  add_table(builder, a);
  add_bias(builder, a, a.grad_out);
  if (builder.is_forward()) {
    builder.add_matrix(builder.args.out, "out", a.out, a.width, a.out_stride, builder.has_rows());
  } else {
    require(a.grad_values == nullptr, "grad_values is set, but the gradient of values is not available");
    builder.add_matrix(builder.args.grad_out, "grad_out", a.grad_out, a.width, a.grad_out_stride,
                       builder.has_rows());
  }
  return builder.finish();
}

auto make_call(const sparsesmith_double_transformer_args& a, Direction direction, Purpose purpose) {
  CallBuilder<LayerProblem, DoubleTransformerArgs> builder(a, double_transformer_operation(), direction,
                                                           purpose);
  take_rows(builder, a);
  builder.problem.inputs = a.inputs;
  validate_transformer(builder, a);
  if (purpose == Purpose::size_query) return builder.call;
  add_table(builder, a);
  add_positions(builder, a);
  return builder.finish();
}

auto make_call(const sparsesmith_composed_transformer_args& a, Direction direction, Purpose purpose) {
  static_assert(SPARSESMITH_MAX_TABLES == max_tables);
  require(a.table_count >= 1 && a.table_count <= max_tables, "table_count is {}; it must be from 1 to {}",
          a.table_count, max_tables);
  CallBuilder<LayerProblem, ComposedTransformerArgs> builder(a, composed_transformer_operation(), direction,
                                                             purpose);
  take_rows(builder, a);
  LayerProblem& problem = builder.problem;
  for (std::size_t i = 0; i < static_cast<std::size_t>(a.table_count); ++i) {
    require(a.tables[i].rows >= 1 && a.tables[i].rows <= largest_inputs,
            "tables[{}].rows is {}; it must be from 1 to {}", i, a.tables[i].rows, largest_inputs);
    problem.parts.at(i) = {a.tables[i].rows, a.tables[i].virtual_rows};
  }
  problem.inputs = total_rows(problem.parts);
  builder.args.weight_scale = checked_scale("weight_scale", a.weight_scale);
  builder.args.psqt_scale = checked_scale("psqt_scale", a.psqt_scale);
  builder.args.bias_scale = checked_scale("bias_scale", a.bias_scale);
  problem.touched_rows = a.touched_rows != nullptr;
  builder.args.touched_rows.data = a.touched_rows;
  int exponent = 0;
  problem.rounding = a.weight_scale == 0                             ? Rounding::none
                     : std::frexp(a.weight_scale, &exponent) == 0.5F ? Rounding::binary
                                                                     : Rounding::other;
  validate_transformer(builder, a);
  if (purpose == Purpose::size_query) return builder.call;

  for (int i = 0; i < a.table_count; ++i) {
    const sparsesmith_table& table = a.tables[i];
    const auto add = [&](Field<Tensor> field, const char* name, const float* pointer, std::int64_t rows) {
      if (rows > 0) builder.add_matrix(field.in(builder.args), name, pointer, problem.width, 0, true);
    };
    if (builder.is_forward()) {
      add(weight_field(i), "a table's weight", table.weight, table.rows);
      add(ARGS_FIELD(ComposedTransformerArgs, virtual_weights[0]) + i, "a table's virtual_weight",
          table.virtual_weight, table.virtual_rows);
    } else {
      add(grad_weight_field(i), "a table's grad_weight", table.grad_weight, table.rows);
      add(ARGS_FIELD(ComposedTransformerArgs, grad_virtual_weights[0]) + i, "a table's grad_virtual_weight",
          table.grad_virtual_weight, table.virtual_rows);
    }
  }
  add_positions(builder, a);
  return builder.finish();
}

}  // namespace sparsesmith

SPARSESMITH_DEFINE_OPERATION(sparse_linear)
SPARSESMITH_DEFINE_OPERATION(double_transformer)
SPARSESMITH_DEFINE_OPERATION(composed_transformer)
