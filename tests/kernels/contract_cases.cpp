#include "core/text.hpp"
#include "tests/kernels/contract.hpp"

namespace sparsesmith {
namespace {

std::vector<ContractCase> embedding_cases(bool tiny) {
  using enum DataType;
  using enum Pooling;
  using enum Op;
  constexpr auto wide = IndexType::int64;
  constexpr auto sparse = TableGradient::sparse, frozen = TableGradient::none;
  const auto shape = [](Op op, DataType dtype, std::int64_t inputs, std::int64_t width, std::int64_t length,
                        EmbeddingOptions options, IndexType index_type = IndexType::int32) {
    return Problem{.op = op,
                   .dtype = dtype,
                   .index_type = index_type,
                   .inputs = inputs,
                   .width = width,
                   .max_active = length,
                   .embedding = options};
  };
  const auto weighted = [](Problem problem) {
    problem.values = true;
    return problem;
  };
  std::vector<ContractCase> cases{
      {"embedding", shape(embedding, float32, 70, 36, 1, {}, wide), 300, 4},
      {"bag_weighted",
       weighted(shape(embedding_bag, float32, 50, 7, 8,
                      {.pooling = sum, .offsets = true, .values_gradient = true})),
       41, 1},
      {"bag_mean_sparse_bfloat16",
       shape(embedding_bag, bfloat16, 1100, 24, 16, {.pooling = mean, .gradient = sparse}, wide), 40},
      {"bag_crowded", shape(embedding_bag, float32, 40, 8, 32, {.pooling = mean}), 70},
      {"embedding_linear", shape(embedding_linear, float32, 40, 20, 1, {.outputs = 12}), 90, 4},
      {"prepared_bags", shape(prepared_table, float16, 60, 72, 4, {.pooling = mean, .offsets = true}, wide),
       21},
      {"tiered_rows", shape(prepared_table, float32, 60, 6, 1, {.tiered = true}), 50},
  };
  if (tiny) return cases;
  Problem unbiased = shape(embedding_linear, float32, 90, 33, 1, {.gradient = frozen, .outputs = 7});
  unbiased.bias = false;
  cases.insert(
      cases.end(),
      {
          {"embedding_width_1", shape(embedding, float16, 3, 1, 1, {}), 5},
          {"embedding_768_bfloat16", shape(embedding, bfloat16, 3000, 768, 1, {}, wide), 4100},
          {"embedding_sparse", shape(embedding, float32, 300000, 10, 1, {.gradient = sparse}), 3000, 2},
          {"embedding_all_negative", shape(embedding, float32, 9, 8, 1, {}), 5, 0, true},
          {"bag_many", shape(embedding_bag, float32, 40000, 128, 32, {.pooling = sum}, wide), 16400},
          {"bag_long_means",
           shape(embedding_bag, float32, 500, 1031, 256, {.pooling = mean, .offsets = true}, wide), 31},
          {"bag_weighted_float16",
           weighted(shape(embedding_bag, float16, 900, 260, 16, {.pooling = sum, .values_gradient = true})),
           600, 2},
          {"bag_frozen_table",
           weighted(shape(embedding_bag, float32, 90, 64, 4,
                          {.pooling = sum, .offsets = true, .gradient = frozen, .values_gradient = true})),
           70},
          {"bag_all_empty",
           shape(embedding_bag, float32, 9, 8, 4, {.pooling = mean, .offsets = true, .gradient = sparse}), 6,
           0, true},
          {"linear_bfloat16", shape(embedding_linear, bfloat16, 700, 136, 1, {.outputs = 264}, wide), 2100},
          {"linear_float16_odd", shape(embedding_linear, float16, 50, 15, 1, {.outputs = 9}), 200},
          {"linear_tf32_sparse",
           shape(embedding_linear, float32, 5000, 64, 1, {.gradient = sparse, .outputs = 128, .tf32 = true}),
           1000},
          {"linear_frozen_table", unbiased, 130, 1},
          {"linear_all_negative", shape(embedding_linear, float32, 9, 8, 1, {.outputs = 4}), 5, 0, true},
          {"prepared_rows", shape(prepared_table, bfloat16, 700, 131, 1, {}), 500},
          {"prepared_weighted", weighted(shape(prepared_table, float32, 3000, 128, 32, {.pooling = sum})),
           300},
          {"tiered_bags",
           shape(prepared_table, float32, 3000, 128, 32, {.pooling = sum, .tiered = true}, wide), 300},
      });
  return cases;
}

}  // namespace

IndexRows ContractCase::indices() const {
  Random random(static_cast<std::uint64_t>(problem.width));
  const auto slots = static_cast<std::size_t>(problem.max_active),
             inputs = static_cast<std::size_t>(problem.inputs);
  const std::size_t longest = problem.embedding.offsets ? 2 * slots : slots;
  IndexRows rows;
  for (std::int64_t r = 0; r < batch * problem.views(); ++r) {
    // Full, empty and ragged rows, with hot features, repeats and both ends of the table.
    std::vector<std::int32_t> row(all_padding || r % 7 == 2 ? 0
                                  : r % 7 == 0              ? longest
                                                            : random.below(slots + 1));
    for (std::int32_t& feature : row) {
      const std::size_t kind = random.below(8);
      feature = static_cast<std::int32_t>(
          kind == 0 ? inputs - 1 : random.below(kind < 4 ? std::min<std::size_t>(inputs, 5) : inputs));
    }
    rows.add_row(row);
  }
  return rows;
}

std::vector<ContractCase> contract_cases(bool tiny) {
  using enum Activation;
  using enum DataType;
  constexpr Op fused = Op::double_transformer, composed = Op::composed_transformer;
  std::vector<ContractCase> cases{
      {"width_1", {.activation = relu, .inputs = 3, .width = 1, .max_active = 5}, 9},
      {"width_33_values",
       {.activation = squared_clipped_relu, .values = true, .inputs = 50, .width = 33, .max_active = 33},
       21},
      {"width_136", {.inputs = 300, .width = 136, .max_active = 40}, 70},
      {"off_alignment",
       {.activation = clipped_relu,
        .bias = false,
        .alignment = 4,
        .inputs = 64,
        .width = 64,
        .max_active = 8},
       13,
       3},
      {"strided_int64",
       {.index_type = IndexType::int64, .values = true, .inputs = 31, .width = 42, .max_active = 7},
       67,
       6},
      {"all_padding", {.inputs = 9, .width = 8, .max_active = 4}, 5, 0, true},
      {"fused_l1_32", {.op = fused, .inputs = 40, .width = 40, .psqt = 8, .max_active = 34}, 37, 4},
      {"fused_odd_half",
       {.op = fused, .bias = false, .inputs = 20, .width = 17, .psqt = 3, .max_active = 6},
       5,
       0,
       false,
       true},
      {"float16_values",
       {.dtype = float16,
        .activation = clipped_relu,
        .values = true,
        .inputs = 90,
        .width = 40,
        .max_active = 24},
       70,
       8},
      {"bfloat16_fused_odd",
       {.op = fused, .dtype = bfloat16, .inputs = 30, .width = 15, .psqt = 1, .max_active = 16},
       6},
      {"deterministic",
       {.values = true, .inputs = 90, .width = 36, .max_active = 40, .deterministic = true},
       140},
      {"composed",
       {.op = composed,
        .inputs = 70,
        .width = 56,
        .psqt = 8,
        .max_active = 16,
        .rounding = Rounding::binary,
        .parts = {{{30}, {8}, {32, 5}}}},
       35,
       0,
       false,
       true},
  };
  if (!tiny) {
    cases.insert(
        cases.end(),
        {
            {"no_slots", {.inputs = 4, .width = 12, .max_active = 0}, 3},
            {"width_520",
             {.activation = clipped_relu, .inputs = 2000, .width = 520, .max_active = 288},
             700,
             8},
            {"width_1031", {.values = true, .inputs = 768, .width = 1031, .max_active = 32}, 300},
            {"width_3080", {.inputs = 500, .width = 3080, .max_active = 32}, 130},
            {"many_tiles", {.inputs = 88944, .width = 40, .max_active = 64}, 4100},
            {"fused_many_tiles",
             {.op = fused, .inputs = 3000, .width = 136, .psqt = 8, .max_active = 100},
             2050},
            {"fused_mixed_sides",
             {.op = fused, .inputs = 3000, .width = 264, .psqt = 8, .max_active = 40},
             300,
             0,
             false,
             true},
            {"bfloat16_many_tiles",
             {.dtype = bfloat16, .inputs = 5000, .width = 264, .max_active = 64},
             4100},
            {"float16_fused",
             {.op = fused, .dtype = float16, .inputs = 900, .width = 264, .psqt = 8, .max_active = 64},
             1100},
            {"deterministic_many_tiles",
             {.inputs = 5000, .width = 136, .max_active = 64, .deterministic = true},
             4100},
            {"deterministic_composed",
             {.op = composed,
              .inputs = 3000,
              .width = 264,
              .psqt = 8,
              .max_active = 100,
              .deterministic = true,
              .rounding = Rounding::binary,
              .parts = {{{1400, 7}, {64}, {1536, 768}}}},
             1100},
            {"composed_unrounded",
             {.op = composed,
              .bias = false,
              .inputs = 61,
              .width = 37,
              .psqt = 3,
              .max_active = 9,
              .parts = {{{20, 20}, {1}, {9, 2}, {31}}}},
             50},
        });
    for (const std::int64_t l1 : {1024, 1536, 2048, 2062, 3072}) {
      cases.push_back({text("fused_l1_{}", l1),
                       {.op = fused, .inputs = 100, .width = l1 + 8, .psqt = 8, .max_active = 32},
                       5});
    }
  }
  // The fused layer's shapes again, with positions whose `us` and `them` are not 0 and 1.
  for (ContractCase contract : std::vector(cases)) {
    if (contract.problem.op != fused || contract.problem.dtype != float32 || contract.awkward) continue;
    contract.name += "_mixed_sides";
    contract.awkward = true;
    cases.push_back(contract);
  }
  std::ranges::copy(embedding_cases(tiny), std::back_inserter(cases));
  for (ContractCase& contract : cases) {
    contract.problem.align_to(
        static_cast<std::uintptr_t>(std::int64_t{contract.row_gap} * contract.problem.element_bytes()));
    contract.problem.settle(contract.batch);
  }
  return cases;
}

}  // namespace sparsesmith
