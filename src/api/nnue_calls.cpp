// The adapters of the NNUE layers.
#include <cmath>
#include <limits>

#include "api/call_builder.hpp"
#include "api/update_calls.hpp"
#include "kernels/nnue/composed_transformer/operation.hpp"
#include "kernels/nnue/double_transformer/operation.hpp"
#include "kernels/nnue/sparse_linear/operation.hpp"

namespace sparsesmith {
namespace {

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
  builder.take_activation(a.output.activation, a.max_activation);
  take_rounding(builder.args, a.l0_rounding);
  builder.problem.max_active = a.max_active;
  builder.problem.joined = a.output.joined != 0;
  builder.problem.head = a.output.head.bucket_count;
  require(!builder.problem.joined ||
              (a.l0_rounding.steps == 0 && builder.args.l0_scale == 1 && a.gradient_at_bounds == 0),
          "a joined output takes neither l0_rounding nor gradient_at_bounds");
  const float top = builder.args.max_activation;
  // The least normal number stands for the least above zero, which a thread that flushes denormals lacks.
  builder.args.lowest_open = a.gradient_at_bounds != 0 ? 0 : std::numeric_limits<float>::min();
  builder.args.highest_open = a.gradient_at_bounds != 0 ? top : std::nextafter(top, 0.0F);
  builder.problem.psqt = a.psqt;
  builder.problem.width = a.l1 + std::clamp<std::int64_t>(a.psqt, 0, largest_width);
  builder.validate(a.positions);
}

template <class Builder>
void add_head(Builder& builder, const sparsesmith_head& head) {
  auto& args = builder.args;
  const std::int64_t columns = 2 * builder.problem.l1();
  builder.add_array(args.head_buckets, "the head's buckets", head.buckets, sizeof(std::int64_t),
                    builder.has_rows() && head.bucket_count > 1);
  builder.add_matrix(args.head_weight, "the head's weight", head.weight, columns, 0, true);
  if (builder.is_forward()) return builder.add_typed(args.head_bias, "the head's bias", head.bias, false);
  builder.add_matrix(args.grad_head_weight, "the head's grad_weight", head.grad_weight, columns, 0, true);
  builder.add_typed(args.grad_head_bias, "the head's grad_bias", head.grad_bias, false);
}

template <class Builder>
void add_l0(Builder& builder, Tensor& tensor, const char* name, const void* pointer, std::int64_t stride) {
  const LayerProblem& problem = builder.problem;
  if (problem.head > 0)
    return builder.add_rows(tensor, name, pointer, sizeof(float), 1, stride, builder.has_rows());
  builder.add_matrix(tensor, name, pointer, problem.l1() * (problem.joined ? 2 : 1), stride,
                     builder.has_rows());
}

/// All of a transformer's arrays but its tables.
template <class Builder, class Struct>
void add_positions(Builder& builder, const Struct& a) {
  const bool has_rows = builder.has_rows(), has_psqt = has_rows && a.psqt > 0;
  add_indices(builder, builder.args.indices, "white_indices", a.white_indices);
  add_indices(builder, builder.args.second_indices, "black_indices", a.black_indices);
  builder.add_array(builder.args.us, "us", a.us, sizeof(float), has_rows);
  builder.add_array(builder.args.them, "them", a.them, sizeof(float), has_rows);
  builder.add_array(builder.args.psqt_indices, "psqt_indices", a.psqt_indices, sizeof(std::int64_t),
                    has_psqt);
  add_bias(builder, a, a.grad_l0);
  if (builder.problem.head > 0) add_head(builder, a.output.head);
  if (builder.is_forward()) {
    add_l0(builder, builder.args.out, "l0", a.l0, a.l0_stride);
    builder.add_typed(builder.args.white_psqt, "white_psqt", a.white_psqt, has_psqt);
    builder.add_typed(builder.args.black_psqt, "black_psqt", a.black_psqt, has_psqt);
  } else {
    add_l0(builder, builder.args.grad_out, "grad_l0", a.grad_l0, a.grad_l0_stride);
    builder.add_typed(builder.args.grad_white_psqt, "grad_white_psqt", a.grad_white_psqt, has_psqt);
    builder.add_typed(builder.args.grad_black_psqt, "grad_black_psqt", a.grad_black_psqt, has_psqt);
  }
}

void add_catch_up(CallBuilder<LayerProblem, ComposedTransformerArgs>& builder,
                  const sparsesmith_composed_transformer_args& a, Purpose purpose) {
  require(a.touched_rows != nullptr, "catch_up takes touched_rows; without them, launch the catch-up first");
  sparsesmith_catch_up_args given = at_current_size(a.catch_up);
  given.all_rows = 1;
  const auto call = make_call(given, Direction::forward, purpose);
  bool is_same = given.table_count == a.table_count && call.problem.width == builder.problem.width;
  for (int i = 0; is_same && i < a.table_count; ++i) {
    is_same = given.tables[i].count == a.tables[i].rows * call.problem.width &&
              (given.histories[i] == nullptr || given.tables[i].weight == a.tables[i].weight);
  }
  require(is_same, "catch_up has other tables than the layer");
  builder.problem.align_to(static_cast<std::uintptr_t>(call.problem.alignment));
  builder.args.deferred = call.args;
}

}  // namespace

auto make_call(const sparsesmith_sparse_linear_args& a, Direction direction, Purpose purpose) {
  CallBuilder<LayerProblem, SparseLinearArgs> builder(a, sparse_linear_operation(), direction, purpose);
  builder.take_activation(a.activation, a.max_activation);
  builder.problem.max_active = a.max_active;
  builder.problem.inputs = a.inputs;
  builder.problem.width = a.width;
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
  if (a.catch_up != nullptr && builder.is_forward()) add_catch_up(builder, a, purpose);
  builder.add_typed(builder.args.gradient_squares, "gradient_squares", a.gradient_squares, false);
  add_positions(builder, a);
  return builder.finish();
}

}  // namespace sparsesmith

SPARSESMITH_DEFINE_OPERATION(sparse_linear)
SPARSESMITH_DEFINE_OPERATION(double_transformer)
SPARSESMITH_DEFINE_OPERATION(composed_transformer)
