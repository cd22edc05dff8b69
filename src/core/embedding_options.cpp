#include "core/embedding_options.hpp"

#include <bit>

#include "core/names.hpp"
#include "core/problem.hpp"

namespace sparsesmith {
namespace {

constexpr Names<3> pooling_names{"none", "sum", "mean"};
constexpr Names<3> gradient_names{"dense", "sparse", "none"};

}  // namespace

std::string_view name_of(Pooling pooling) {
  return pooling_names.at(static_cast<std::size_t>(pooling));
}
std::string_view name_of(TableGradient gradient) {
  return gradient_names.at(static_cast<std::size_t>(gradient));
}
Pooling parse_pooling(std::string_view name) {
  return parse_name<Pooling>(pooling_names, name, "pooling");
}
TableGradient parse_table_gradient(std::string_view name) {
  return parse_name<TableGradient>(gradient_names, name, "gradient");
}

std::string EmbeddingOptions::key() const {
  return text(" pooling={} offsets={:d} gradient={} values_gradient={:d} outputs={} tf32={:d} tiered={:d}",
              name_of(pooling), offsets, name_of(gradient), values_gradient, outputs, tf32, tiered);
}

EmbeddingOptions EmbeddingOptions::parse(std::map<std::string, std::string>& fields) {
  return {parse_pooling(fields["pooling"]),
          fields["offsets"] == "1",
          parse_table_gradient(fields["gradient"]),
          fields["values_gradient"] == "1",
          parse_integer(fields["outputs"]).value_or(-1),
          fields["tf32"] == "1",
          fields["tiered"] == "1"};
}

std::string EmbeddingOptions::describe() const {
  std::string words;
  if (outputs > 0) words += text(" outputs={}", outputs);
  if (pooling != Pooling::none) words += text(" {}", name_of(pooling));
  if (offsets) words += " offsets";
  if (gradient != TableGradient::dense) words += text(" gradient={}", name_of(gradient));
  if (values_gradient) words += " values-gradient";
  if (tf32) words += " tf32";
  return tiered ? words + " tiered" : words;
}

void settle_embedding(Problem& problem) {
  EmbeddingOptions& options = problem.embedding;
  const std::string_view op = name_of(problem.op);
  if (!problem.is_embedding())
    return require(options == EmbeddingOptions{}, "{} has none of the embedding options", op);
  const bool is_linear = problem.op == Op::embedding_linear, is_served = problem.op == Op::prepared_table;
  const bool pools = options.pooling != Pooling::none;
  require(problem.activation == Activation::none, "{} has no activation", op);
  require(!problem.deterministic, "{} has no deterministic form", op);
  require(is_served || pools == (problem.op == Op::embedding_bag), "{} cannot have the pooling '{}'", op,
          name_of(options.pooling));
  require(pools || !options.offsets, "offsets need a pooling, sum or mean");
  require(!problem.values || options.pooling == Pooling::sum,
          "per-sample weights need the pooling 'sum', not '{}'", name_of(options.pooling));
  require(!options.values_gradient || (problem.values && !is_served),
          "{} has no per-sample weights to differentiate", op);
  require(is_served || !options.tiered, "only a prepared table can be tiered");
  if (is_linear) {
    require(options.outputs >= 1 && options.outputs <= largest_width,
            "outputs is {}; it must be from 1 to {}", options.outputs, largest_width);
    problem.align_to(static_cast<std::uintptr_t>(options.outputs * problem.element_bytes()));
    options.tf32 = options.tf32 && problem.dtype == DataType::float32;
  } else {
    require(options.outputs == 0 && !options.tf32, "only embedding-linear has outputs and TF32");
    problem.bias = false;
  }
  if (is_served) options.gradient = TableGradient::none;
  problem.max_active =
      pools ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(problem.max_active))) : 1;
}

}  // namespace sparsesmith
