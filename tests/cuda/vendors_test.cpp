#include <gmock/gmock.h>

#include "cuda/driver.hpp"
#include "cuda/nvml.hpp"

namespace sparsesmith::cuda {
namespace {

TEST(Driver, EveryResultThatNeedsARestartLosesTheDevice) {
  for (const int result : {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})
    EXPECT_EQ(failure_of(result), Failure::device_lost) << result;
  EXPECT_EQ(failure_of(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES), Failure::device);
}

TEST(Nvml, AQueryThatFailsReportsNothing) {
  constexpr int not_supported = 3, insufficient_size = 7;
  Nvml nvml{.find = [](const char*, void**) { return 0; },
            .reasons = [](void*, unsigned long long* reasons) { return *reasons = 0x4, 0; },
            .clock = [](void*, int, unsigned* mhz) { return *mhz = 600, 0; },
            .top_clock = [](void*, int, unsigned* mhz) { return *mhz = 2000, 0; },
            .processes = [](void*, unsigned* count, void*) { return *count = 2, insufficient_size; }};
  EXPECT_THAT(read_condition(nvml, "").throttling, testing::HasSubstr("power limit"));
  EXPECT_EQ(read_condition(nvml, "").processes, 2);
  nvml.clock = [](void*, int, unsigned*) { return not_supported; };
  nvml.processes = [](void*, unsigned* count, void*) { return *count = 99, not_supported; };
  EXPECT_EQ(read_condition(nvml, "").throttling, "");
  EXPECT_EQ(read_condition(nvml, "").processes, 0);
}

}  // namespace
}  // namespace sparsesmith::cuda
