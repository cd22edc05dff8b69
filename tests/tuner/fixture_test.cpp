#include "tuner/fixture.hpp"

#include <gmock/gmock.h>

#include "core/text.hpp"
#include "cpu/cpu_device.hpp"
#include "kernels/common/table_args.h"
#include "tests/support/devices.hpp"
#include "tests/support/records.hpp"
#include "workload/generator.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;

constexpr Field<Scratch> regions[] = {ARGS_FIELD(TableArgs, counters), ARGS_FIELD(TableArgs, entry_keys)};

/// Verifies the default forward plan with two more scratch regions and a last step that writes one word.
std::string verdict_on_writing(std::string_view op,
                               const std::function<char*(const Plan&, const Args&)>& address) {
  const Problem problem = problem_of(text("op={} inputs=50 width=8 max_active=1", op), 64);
  CpuDevice device;
  Plan plan = test_platform().catalog(problem, device.info()).guesses().front().plan;
  plan.reserve(regions[0], {100});
  plan.reserve(regions[1], {128});
  plan.steps.push_back(
      {.blocks = {1}, .host = [&](const Args& args, std::int64_t) { *address(plan, args) = 0; }});
  Fixture fixture(device, problem, {generate_rows(uniform_profile(1), 50, 64, 1, 0)});
  const Loaded loaded{plan, {}, device.load(plan, {})};
  return fixture.verify(&loaded, nullptr);
}

TEST(Fixture, EveryScratchRegionIsGuardedOnBothSides) {
  const auto at = [](int region, int offset) {
    return verdict_on_writing("sparse-linear", [=](const Plan&, const Args& args) {
      return elements<char>(regions[region].in(args)) + offset;
    });
  };
  EXPECT_EQ(at(0, 99), "");
  EXPECT_THAT(at(0, -1), HasSubstr("before its workspace"));
  EXPECT_THAT(at(0, 100), HasSubstr("past the region counters"));
  EXPECT_THAT(at(1, -1), HasSubstr("past the region counters"));
  EXPECT_THAT(at(1, 128), HasSubstr("past the region entry_keys"));
}

TEST(Fixture, KeptMemoryIsGuarded) {
  EXPECT_THAT(verdict_on_writing("prepared-table",
                                 [](const Plan& plan, const Args& args) {
                                   return elements<char>(args.saved) + plan.kept_bytes;
                                 }),
              HasSubstr("past its kept memory"));
}

}  // namespace
}  // namespace sparsesmith
