#include <mutex>
#include <set>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "jit/nvrtc.hpp"
#include "kernels/registry.hpp"
#include "tests/kernels/contract.hpp"
#include "tests/support/devices.hpp"

namespace sparsesmith {
namespace {

using Architecture = testing::TestWithParam<int>;

TEST_P(Architecture, CompilesEveryFamilyWithNvrtc) {
  const Nvrtc nvrtc({Settings().nvrtc_places}, GetParam());
  const Problem problems[] = {
      {.activation = Activation::clipped_relu,
       .values = true,
       .inputs = 24576,
       .width = 264,
       .max_active = 128},
      {.op = Op::double_transformer, .inputs = 88944, .width = 1032, .psqt = 8, .max_active = 288},
      {.op = Op::composed_transformer,
       .inputs = 900,
       .width = 72,
       .psqt = 8,
       .max_active = 32,
       .deterministic = true,
       .rounding = Rounding::binary,
       .parts = {{{132}, {768, 12}}}},
      {.dtype = DataType::float16, .inputs = 900, .width = 72, .max_active = 32},
      {.op = Op::embedding_bag,
       .values = true,
       .inputs = 900,
       .width = 128,
       .max_active = 32,
       .embedding = {.pooling = Pooling::sum, .offsets = true, .values_gradient = true}},
      {.op = Op::embedding_linear,
       .dtype = DataType::bfloat16,
       .index_type = IndexType::int64,
       .inputs = 900,
       .width = 768,
       .embedding = {.outputs = 64}},
      {.op = Op::prepared_table, .inputs = 900, .width = 72, .embedding = {.tiered = true}},
      {.op = Op::prepared_table, .inputs = 900, .width = 72}};
  std::set<std::string> families, unique_sources;
  for (Problem problem : problems) {
    problem.settle(16384);
    for (const Direction direction : problem.directions()) {
      for (const Candidate& candidate : spread_of_candidates(
               test_platform().catalog(problem.facing(direction), paper_gpu(GetParam())), 1)) {
        families.insert(candidate.config.family());
        for (const Step& step : candidate.plan.steps) unique_sources.insert(step.kernel.source());
      }
    }
  }
  for (const Family* family : all_families())
    EXPECT_TRUE(family->name().starts_with("cpu_") || families.contains(std::string(family->name())))
        << family->name();

  const std::vector<std::string> sources(unique_sources.begin(), unique_sources.end());
  parallel_for(std::ssize(sources), usable_cores(), [&](std::int64_t i) {
    const std::string& source = sources[static_cast<std::size_t>(i)];
    try {
      EXPECT_TRUE(nvrtc.compile(kernel_sources().expand(source)).starts_with("\177ELF"));
    } catch (const Error& error) {
      ADD_FAILURE() << source << error.what();
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Sm, Architecture, testing::Values(75, 86, 90, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sparsesmith
