#include "kernels/embedding/lookup/lookup_operation.hpp"

#include <bit>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "kernels/embedding/reference/reference.hpp"

namespace sparsesmith {
namespace {

constexpr std::array<const char*, 3> gradient_names{"dense", "sparse", "none"};

std::string name_of(Pooling pooling) {
  return pooling_names.at(static_cast<std::size_t>(pooling));
}

std::vector<Option> lookup_options() {
  return table_options(
      IndexType::int64,
      {pooling_option(&LookupProblem::pooling),
       Option::flag("offsets", &LookupProblem::offsets)
           .with_help("Bags are given by offsets, and --max-active is their mean length"),
       Option::word("gradient", &LookupProblem::gradient, {gradient_names.begin(), gradient_names.end()})
           .with_help("Of an embedding table: dense (default), sparse or none"),
       Option::flag("values_gradient", &LookupProblem::values_gradient)
           .with_help("Per-sample weights get a gradient"),
       Option::count("outputs", &LookupProblem::outputs, 0, largest_width)
           .by_default("0")
           .with_help("Of embedding-linear's layer (default: the width)"),
       Option::flag("tf32", &LookupProblem::tf32)
           .with_help("embedding-linear's float32 products may use TF32"),
       Option::flag("tiered", &LookupProblem::tiered)});
}

}  // namespace

LookupOperation::LookupOperation(std::string name, ArgsType args, Features features)
    : TableOperation({std::move(name), lookup_options(), std::move(args)}), features_(features) {}

void LookupOperation::normalise(LookupProblem& problem) const {
  const bool pools = problem.pooling != Pooling::none;
  require(features_.served || pools == features_.bags, "{} cannot have the pooling '{}'", name(),
          name_of(problem.pooling));
  require(pools || !problem.offsets, "offsets need a pooling, sum or mean");
  require(!problem.values || problem.pooling == Pooling::sum,
          "per-sample weights need the pooling 'sum', not '{}'", name_of(problem.pooling));
  require(!problem.values_gradient || (problem.values && !features_.served),
          "{} has no per-sample weights to differentiate", name());
  require(features_.served || !problem.tiered, "only a prepared table can be tiered");
  if (features_.linear_layer) {
    require(problem.outputs >= 1, "outputs is {}; it must be from 1 to {}", problem.outputs, largest_width);
    problem.align_to(static_cast<std::uintptr_t>(problem.outputs * problem.element_bytes()));
    problem.tf32 = problem.tf32 && problem.dtype == DataType::float32;
  } else {
    require(problem.outputs == 0 && !problem.tf32, "only embedding-linear has outputs and TF32");
    problem.bias = false;
  }
  if (features_.served) problem.gradient = TableGradient::none;
  problem.max_active =
      pools ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(problem.max_active))) : 1;
  problem.align_to(static_cast<std::uintptr_t>(problem.width * problem.element_bytes()));
}

bool LookupOperation::has_backward(const LookupProblem& problem) const {
  return problem.gradient != TableGradient::none || problem.values_gradient || features_.linear_layer;
}

std::string LookupOperation::describe(const Problem& any_problem, std::int64_t batch) const {
  const auto problem = any_problem.as<LookupProblem>();
  std::string words;
  if (problem.outputs > 0) words += text(" outputs={}", problem.outputs);
  if (problem.pooling != Pooling::none) words += text(" {}", name_of(problem.pooling));
  if (problem.offsets) words += " offsets";
  if (problem.gradient != TableGradient::dense)
    words += text(" gradient={}", gradient_names.at(static_cast<std::size_t>(problem.gradient)));
  if (problem.values_gradient) words += " values-gradient";
  if (problem.tf32) words += " tf32";
  if (problem.tiered) words += " tiered";
  if (problem.dtype != DataType::float32) words += text(" {}", sparsesmith::name_of(problem.dtype));
  if (problem.values) words += " values";
  if (!problem.bias && features_.linear_layer) words += " no-bias";
  return describe_table(problem, batch, words);
}

bool LookupOperation::looks_up_single_rows(const Request& request) const {
  return !features_.bags || (request.typed.contains("pooling") && request.typed.at("pooling") == "none");
}

OptionValues LookupOperation::complete(const Request& request) const {
  Request informed = request;
  OptionValues& typed = informed.typed;
  if (looks_up_single_rows(request)) {
    typed["max_active"] = std::to_string(1);
  } else if (request.sample && request.sample->has_offsets) {
    typed.emplace("offsets", "1");
    typed.emplace("pooling", "sum");
  }
  if (request.sample && typed.contains("offsets"))
    typed.emplace("max_active", std::to_string(request.sample->mean_row));
  if (typed.contains("values_gradient")) typed.emplace("values", "1");
  OptionValues values = table_values(*this, informed);
  if (features_.bags && (!features_.served || number_in(values, "max_active") > 1))
    values.emplace("pooling", "sum");
  if (features_.linear_layer && values.contains("width")) values.emplace("outputs", values["width"]);
  return values;
}

Example LookupOperation::example(const LookupProblem& problem, const IndexRows& indices,
                                 ExampleOptions options) const {
  if (options.workshop.is_on_device() && !problem.values_gradient)
    return lookup_example_on_device(problem, indices, options);
  LookupReference reference(problem, indices, options.seed);
  Example example = reference.begin_example();
  example.inputs.tensors.push_back(reference.weight());
  example.outputs.push_back(reference.pooled());
  HostTensor grad_out(ARGS_FIELD(LookupArgs, grad_out), indices.rows(), problem.width);
  grad_out.strided = true;
  fill_as(problem.dtype, grad_out, options.seed, 1);
  example.inputs.tensors.push_back(grad_out);
  if (problem.values_gradient) example.outputs.push_back(reference.values_gradient(grad_out));
  reference.add_gradient(example);
  parallel_for(std::ssize(reference.distinct()), usable_cores(), [&](std::int64_t place) {
    reference.expect_gradient(place, reference.gathered_gradient(grad_out, place));
  });
  return example;
}

BytesMoved LookupOperation::bytes_moved(const LookupProblem& problem, const BatchFacts& batch,
                                        std::string_view) const {
  // The GEMMs of a linear layer, not its bytes, set its time.
  if (features_.linear_layer) return table_bytes_moved(problem, batch, 0);
  const bool writes_all =
      problem.direction == Direction::backward && problem.gradient == TableGradient::dense;
  return table_bytes_moved(
      problem, batch,
      batch.items + (writes_all ? static_cast<double>(problem.inputs) : batch.distinct_indices));
}

std::optional<IndexShape> LookupOperation::index_shape(const Problem& any_problem) const {
  const auto problem = any_problem.as<LookupProblem>();
  return IndexShape{problem.pooling == Pooling::none ? IndexLayout::singles : IndexLayout::lists,
                    problem.inputs,
                    problem.width,
                    problem.max_active,
                    problem.offsets,
                    largest_entries};
}

std::optional<SampleUse> LookupOperation::sample_use(const Request& request) const {
  std::optional<std::int64_t> length = number_in(request.typed, "max_active");
  // A served table takes a flat sample for single lookups, unless the flags speak of bags.
  if (features_.served && !length && !request.typed.contains("pooling") && !request.typed.contains("offsets"))
    length = 1;
  return SampleUse{looks_up_single_rows(request) ? IndexLayout::singles : IndexLayout::lists, length,
                   number_in(request.typed, "inputs"), number_in(request.preset, "inputs")};
}

std::optional<std::string> LookupOperation::explain(const Fault& fault) const {
  if (fault.kind != offset_fault) return TableOperation::explain(fault);
  return text("offset {} is out of place: offsets start at 0, never fall, and stay within the {} indices",
              fault.value, fault.limit);
}

}  // namespace sparsesmith
