#include "kernels/nnue/double_transformer/operation.hpp"

#include "core/error.hpp"

namespace sparsesmith {
namespace {

Declaration with_two_views(Declaration own) {
  own.rows_per_item = 2;
  own.items = "positions";
  return own;
}

}  // namespace

DoubleTransformer::DoubleTransformer(Declaration own)
    : LayerOperation(with_two_views(std::move(own)), /*default_psqt=*/8) {}

OptionValues DoubleTransformer::complete(const Request& request) const {
  Request without_values = request;
  without_values.preset.erase("values");
  return table_values(*this, without_values);
}

void DoubleTransformer::normalise(LayerProblem& problem) const {
  const std::int64_t l1 = problem.width - problem.psqt;
  require(l1 >= 2 && l1 % 2 == 0, "L1 is {} (width {} less {} PSQT columns); it must be even and positive",
          l1, problem.width, problem.psqt);
  require(!problem.values, "{} takes no values; use sparse-linear for those", name());
  problem.align_to(static_cast<std::uintptr_t>(l1 / 2 * problem.element_bytes()));
  problem.align_to(static_cast<std::uintptr_t>(problem.width * problem.element_bytes()));
}

Extent DoubleTransformer::saved_bytes(const Problem& problem) const {
  const auto layer = problem.as<LayerProblem>();
  return {transformer::header_bytes, (layer.width - layer.psqt) * 4};
}

std::string DoubleTransformer::saved_format(const Config& forward) const {
  return forward.is("saves", "factors") ? "factors" : "sums";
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
  return cases;
}

const void* DoubleTransformer::batch_in(const Args& args) const {
  return args_as<LayerArgs>(args).second_indices.data == nullptr ? nullptr : LayerOperation::batch_in(args);
}

std::optional<std::string> DoubleTransformer::explain(const Fault& fault) const {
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
