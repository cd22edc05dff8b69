#include "tuner/statistics.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace sparsesmith {
namespace {

int samples_spent(double time, double best, double noise, Random& random) {
  std::vector<double> samples;
  while (const int more = samples_wanted(samples, best)) {
    for (int i = 0; i < more; ++i) samples.push_back(time * (1 + noise * (2 * random.uniform() - 1)));
  }
  return static_cast<int>(samples.size());
}

TEST(Statistics, AnOutlierMovesNeitherTimeNorSpread) {
  const Timing timing = summarise(std::vector<double>{99, 100, 101, 100, 5000});
  EXPECT_EQ(timing.time_us, 100);
  EXPECT_NEAR(timing.spread, 0.0148, 1e-4);
  EXPECT_EQ(timing.samples, 5);
}

TEST(Statistics, RacingSpendsSamplesWhereTheyCanMatter) {
  Random random(1);
  EXPECT_EQ(samples_spent(200, 100, 0.005, random), 1);
  EXPECT_EQ(samples_spent(115, 100, 0.005, random), 2);
  EXPECT_EQ(samples_spent(100, 100, 0.005, random), 8);
  EXPECT_EQ(samples_spent(100, HUGE_VAL, 0.1, random), 32);
}

TEST(Statistics, ABetterCandidateIsRarelyDropped) {
  Random random(2);
  int dropped = 0;
  for (int i = 0; i < 1000; ++i) dropped += samples_spent(99, 100, 0.05, random) < 8 ? 1 : 0;
  EXPECT_LE(dropped, 10);
}

TEST(Statistics, PromotionNeedsAGainBeyondNoise) {
  EXPECT_TRUE(beats({98, 0.005, 48}, {100, 0.005, 48}));
  EXPECT_FALSE(beats({99.5, 0, 48}, {100, 0, 48})) << "under 1%";
  EXPECT_FALSE(beats({97, 0.1, 48}, {100, 0.1, 48})) << "within noise";
}

TEST(Statistics, InterleavingCancelsDriftAndDropsStragglers) {
  double drift = 1;
  const double truth[] = {100, 102, 400};
  const auto timings = time_side_by_side(
      3, 48,
      [&](const std::vector<std::size_t>& contenders, int) {
        std::vector<double> times(contenders.size());
        for (std::size_t i = 0; i < times.size(); ++i) times[i] = truth[contenders[i]] * (drift *= 0.997);
        return times;
      },
      [] { return false; });
  EXPECT_NEAR(timings[1].time_us / timings[0].time_us, 1.02, 0.005);
  EXPECT_EQ(timings[0].samples, 48);
  EXPECT_EQ(timings[2].samples, 8);
}

}  // namespace
}  // namespace sparsesmith
