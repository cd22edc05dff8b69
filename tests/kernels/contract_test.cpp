#include "tests/kernels/contract.hpp"

#include "tests/support/devices.hpp"

namespace sparsesmith {
namespace {

using Contract = testing::TestWithParam<ContractShape>;

TEST_P(Contract, HoldsOnTheCpu) {
  check_contract(*test_platform().open_device(cpu_ordinal), GetParam(), 4, 3);
}

TEST_P(Contract, HoldsOnTheGpu) {
  REQUIRE_GPU();
  check_contract(*test_platform().open_device(0), GetParam(), 5, 20);
}

TEST_P(Contract, TheGpuMakesTheHostsExample) {
  REQUIRE_GPU();
  check_example_on_device(*test_platform().open_device(0), GetParam());
}

INSTANTIATE_TEST_SUITE_P(Shapes, Contract, testing::ValuesIn(contract_cases(false)), case_name);

}  // namespace
}  // namespace sparsesmith
