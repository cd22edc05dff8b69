#include <array>
#include <set>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/registry.hpp"
#include "jit/nvrtc.hpp"
#include "tests/kernels/contract.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

constexpr std::array architectures{75, 86, 90, 120};

using Architecture = testing::TestWithParam<int>;

TEST_P(Architecture, CompilesEveryFamilyWithNvrtc) {
  const Nvrtc nvrtc({Settings().nvrtc_places}, GetParam());
  std::vector<Problem> problems;
  for (const char* fields :
       {"op=sparse-linear inputs=24576 width=264 max_active=128 values=1 activation=clipped-relu",
        "op=sparse-linear inputs=900 width=72 max_active=32 dtype=float16",
        "op=double-transformer inputs=88944 width=1032 max_active=288",
        "op=composed-transformer inputs=900 tables=132,768/12 width=72 max_active=32 deterministic=1",
        "op=composed-transformer inputs=900 tables=900 width=136 max_active=70 touched_rows=1",
        "op=bucketed-linear in_features=64 out_features=32 buckets=8 dtype=bfloat16",
        "op=bucketed-linear in_features=64 out_features=32 buckets=8",
        "op=embedding-bag inputs=90 width=128 max_active=32 pooling=sum offsets=1 values=1 values_gradient=1",
        "op=embedding-linear inputs=900 width=768 max_active=1 outputs=64 dtype=bfloat16",
        "op=prepared-table inputs=900 width=72 max_active=1 tiered=1 index=int32",
        "op=prepared-table inputs=900 width=72 max_active=1 index=int32"})
    problems.push_back(problem_of(fields, 16384));
  // Every other operation is compiled for its first contract case.
  for (const ContractShape& contract : contract_cases(true)) {
    if (std::ranges::count(problems, contract.problem.op, &Problem::op) == 0)
      problems.push_back(contract.problem);
  }
  std::set<std::string> families, unique_sources;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    const Problem& problem = problems[i];
    // Every architecture compiles every guess, and they take turns at a problem's other configs.
    const bool has_turn = architectures.at(i % architectures.size()) == GetParam();
    for (const Direction direction : problem.directions()) {
      for (const Candidate& candidate : spread_of_candidates(
               test_platform().catalog(problem.facing(direction), paper_gpu(GetParam())), has_turn ? 1 : 0)) {
        families.insert(candidate.config.family());
        for (const Step& step : candidate.plan.steps) unique_sources.insert(step.kernel.source());
      }
    }
  }
  // The tensor cores that the families use came with sm_80.
  for (const Family* family : all_families())
    EXPECT_TRUE(family->name().starts_with("cpu_") ||
                (GetParam() < 80 && family->name().starts_with("tensor_")) ||
                families.contains(std::string(family->name())))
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

INSTANTIATE_TEST_SUITE_P(Sm, Architecture, testing::ValuesIn(architectures),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sparsesmith
