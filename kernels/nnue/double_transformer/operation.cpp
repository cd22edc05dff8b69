#include "kernels/nnue/double_transformer/operation.hpp"

#include "core/error.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t most_head_buckets = 64;

Declaration with_two_views(Declaration own) {
  own.rows_per_item = 2;
  own.items = "positions";
  own.options.push_back(activation_option(&LayerProblem::activation));
  own.options.push_back(
      Option::flag("joined", &LayerProblem::joined)
          .keyed(Option::InKey::unless_default)
          .with_help("A transformer joins its views' activations, and multiplies no halves"));
  own.options.push_back(Option::count("head", &LayerProblem::head, 0, most_head_buckets)
                            .by_default("0")
                            .keyed(Option::InKey::unless_default)
                            .with_help("The buckets of a head with one output, after a joined transformer"));
  return own;
}

}  // namespace

DoubleTransformer::DoubleTransformer(Declaration own)
    : LayerOperation(with_two_views(std::move(own)), /*default_psqt=*/8) {}

OptionValues DoubleTransformer::complete(const Request& request) const {
  Request without_values = request;
  without_values.preset.erase("values");
  OptionValues values = table_values(*this, without_values);
  // The products have neither an activation nor a head, so naming one of those asks for a joined output.
  for (const auto& [name, absent] : {std::pair{"activation", "none"}, {"head", "0"}}) {
    if (values.contains(name) && values[name] != absent) values.emplace("joined", "1");
  }
  return values;
}

void DoubleTransformer::normalise(LayerProblem& problem) const {
  const std::int64_t l1 = problem.l1();
  require(l1 >= 2 && l1 % 2 == 0, "L1 is {} (width {} less {} PSQT columns); it must be even and positive",
          l1, problem.width, problem.psqt);
  require(!problem.values, "{} takes no values; use sparse-linear for those", name());
  require(problem.joined || (problem.activation == Activation::none && problem.head == 0),
          "an activation or a head needs a joined output; the products are always clipped");
  require(problem.head == 0 || problem.dtype == DataType::float32, "a head is float32, not {}",
          name_of(problem.dtype));
  problem.align_to(static_cast<std::uintptr_t>(l1 / 2 * problem.element_bytes()));
  problem.align_to(static_cast<std::uintptr_t>(problem.width * problem.element_bytes()));
}

Extent DoubleTransformer::saved_bytes(const Problem& problem) const {
  const auto layer = problem.as<LayerProblem>();
  return {transformer::header_bytes, layer.l1() * 4};
}

std::string DoubleTransformer::saved_format(const Config& forward) const {
  if (!forward.is("saves", "factors")) return "sums";
  return forward.is("table", "int16") && forward.number("vector") == 8 ? "bytes" : "factors";
}

ContractCases DoubleTransformer::contract_cases() const {
  ContractCases cases{
      .small = {{"fused_l1_32", "inputs=40 width=40 max_active=34", 37, 4},
                {"bfloat16_fused_odd", "inputs=30 width=15 psqt=1 max_active=16 dtype=bfloat16", 6},
                {"fused_odd_half", "inputs=20 width=17 psqt=3 max_active=6 bias=0", 5, 0, false, true}},
      .large = {{"fused_many_tiles", "inputs=3000 width=136 max_active=100", 2050},
                {"fused_mixed_sides", "inputs=3000 width=264 max_active=40", 300, 0, false, true},
                {"float16_fused", "inputs=900 width=264 max_active=64 dtype=float16", 1100}}};
  for (const int l1 : {1024, 1536, 2048, 2062, 3072})
    cases.large.push_back({text("fused_l1_{}", l1), text("inputs=100 width={} max_active=32", l1 + 8), 5});
  // The float32 shapes come again, with positions whose `us` and `them` are not 0 and 1.
  for (std::vector<ContractCase>* some : {&cases.small, &cases.large}) {
    for (ContractCase again : std::vector(*some)) {
      if (again.awkward || again.options.find("dtype") != std::string::npos) continue;
      again.name += "_mixed_sides";
      again.awkward = true;
      some->push_back(again);
    }
  }
  cases.small.push_back(
      {"joined_head",
       "inputs=40 width=72 psqt=0 max_active=9 activation=squared-clipped-relu joined=1 head=3", 101, 0,
       false, true});
  cases.large.insert(
      cases.large.end(),
      {{"joined_odd", "inputs=30 width=13 psqt=3 max_active=6 activation=relu joined=1 dtype=bfloat16", 9, 1},
       {"joined_plain", "inputs=300 width=136 max_active=40 joined=1", 500, 4, false, true},
       {"joined_one_head",
        "inputs=768 width=128 psqt=0 max_active=32 activation=clipped-relu joined=1 head=1", 2100},
       {"joined_odd_head",
        "inputs=50 width=262 psqt=0 max_active=32 activation=relu joined=1 head=8 deterministic=1", 700},
       {"products_without_psqt", "inputs=900 width=264 psqt=0 max_active=32", 600}});
  return cases;
}

const void* DoubleTransformer::batch_in(const Args& args) const {
  return args_as<LayerArgs>(args).second_indices.data == nullptr ? nullptr : LayerOperation::batch_in(args);
}

std::optional<std::string> DoubleTransformer::explain(const Fault& fault) const {
  if (fault.kind == head_fault)
    return text("bucket {} is out of range: the head has {} buckets", fault.value, fault.limit);
  if (fault.kind != psqt_fault) return LayerOperation::explain(fault);
  return text("PSQT index {} is out of range: the table has {} PSQT columns", fault.value, fault.limit);
}

const Operation& double_transformer_operation() {
  static const DoubleTransformer operation(
      {.name = "double-transformer",
       .args = ARGS_TYPE(DoubleTransformerArgs, "kernels/nnue/double_transformer/args.h"),
       .accumulates = true,
       .batch_is_public = true});
  return operation;
}

}  // namespace sparsesmith
