#include "tuner/fixture.hpp"

#include <gmock/gmock.h>

#include "cpu/cpu_device.hpp"
#include "kernels/registry.hpp"
#include "tests/support/devices.hpp"
#include "workload/generator.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;

/// Verifies the default forward plan with two more scratch regions and a last step that writes one word.
std::string verdict_on_writing(Problem problem,
                               const std::function<char*(const Plan&, const Args&)>& address) {
  problem.settle(64);
  CpuDevice device;
  Plan plan = test_platform().catalog(problem, device.info()).guesses().front().plan;
  plan.reserve(0, {100});
  plan.reserve(1, {128});
  plan.steps.push_back(
      {.blocks = {1}, .host = [&](const Args& args, std::int64_t) { *address(plan, args) = 0; }});
  Fixture fixture(device, operation_of(problem.op), problem,
                  {generate_rows(uniform_profile(1), 50, 64, 1, 0)});
  const Loaded loaded{plan, {}, device.load(plan, {})};
  return fixture.verify(&loaded, nullptr);
}

TEST(Fixture, EveryScratchRegionIsGuardedOnBothSides) {
  const auto at = [](int region, int offset) {
    return verdict_on_writing(
        {.inputs = 50, .width = 8, .max_active = 1},
        [=](const Plan&, const Args& args) { return static_cast<char*>(args.scratch[region]) + offset; });
  };
  EXPECT_EQ(at(0, 99), "");
  EXPECT_THAT(at(0, -1), HasSubstr("before its workspace"));
  EXPECT_THAT(at(0, 100), HasSubstr("past region 0"));
  EXPECT_THAT(at(1, -1), HasSubstr("past region 0"));
  EXPECT_THAT(at(1, 128), HasSubstr("past region 1"));
}

TEST(Fixture, KeptMemoryIsGuarded) {
  EXPECT_THAT(verdict_on_writing({.op = Op::prepared_table, .inputs = 50, .width = 8},
                                 [](const Plan& plan, const Args& args) {
                                   return args.get<char>(saved_slot) + plan.kept_bytes;
                                 }),
              HasSubstr("past its kept memory"));
}

}  // namespace
}  // namespace sparsesmith
