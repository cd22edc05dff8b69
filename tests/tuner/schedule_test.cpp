#include "tuner/schedule.hpp"

#include <gtest/gtest.h>

#include <array>
#include <utility>

namespace sparsesmith {
namespace {

class FlatSpace final : public SearchSpace {
 public:
  FlatSpace() {
    Space space;
    for (const char* name : {"x", "y", "z"}) space.numbers(name, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
    branches_ = {{"flat", space.parameters}};
  }
  bool is_legal(const Point&) const override { return true; }
};

/// Every config of the pass has one time, and each trial advances the shared clock by 2 ms.
struct Pass final : Bench {
  Pass(double& now_s, double time_us) : now_s(now_s), time_us(time_us) {}

  Trial admit(const Config& config) override {
    now_s += 0.002 + std::exchange(set_up_s, 0);
    return {.config = config.text(), .verdict = Verdict::ok};
  }
  std::vector<double> time(int, int count) override {
    return std::vector(static_cast<std::size_t>(count), time_us);
  }

  double& now_s;
  double time_us;
  double set_up_s = 0;  ///< The first trial takes this much longer.
  double watch_s = 0;   ///< So long a look at the device follows the second trial.
};

/// Gives the number of trials that each pass gets while the compilers are never idle.
std::array<double, 2> trials_until(double deadline_s, Pass& first, Pass& second) {
  const FlatSpace space;
  const auto options_of = [&](Pass& pass) {
    return SearchOptions{
        .required = {Config::parse("flat(x=0,y=0,z=0)")},
        .clock = [&pass] { return pass.now_s; },
        .deadline = deadline_s,
        .lookahead = 16,
        .on_trial = [&pass,
                     count = 0](const Trial&) mutable { pass.now_s += ++count == 2 ? pass.watch_s : 0; }};
  };
  const std::array strategies{make_strategy("random", space, 0), make_strategy("random", space, 1)};
  Search one(space, *strategies[0], first, options_of(first)),
      other(space, *strategies[1], second, options_of(second));
  share_device(std::array{&one, &other}, [] { return true; }, [] {});
  return {static_cast<double>(one.trials().size()), static_cast<double>(other.trials().size())};
}

TEST(Schedule, TheSlowerPassGetsMoreTrials) {
  double now_s = 0;
  Pass forward(now_s, 10), backward(now_s, 40);
  const auto [few, many] = trials_until(0.2, forward, backward);
  EXPECT_GT(few, 15);
  EXPECT_GT(many, 2 * few);
}

TEST(Schedule, WorkThatServesBothPassesCostsNeitherItsShare) {
  for (const auto cost : {&Pass::set_up_s, &Pass::watch_s}) {
    double now_s = 0;
    Pass forward(now_s, 10), backward(now_s, 10);
    forward.*cost = 1;
    const auto [paying, other] = trials_until(1.2, forward, backward);
    EXPECT_NEAR(paying, 50, 5);
    EXPECT_NEAR(other, 50, 5);
  }
}

}  // namespace
}  // namespace sparsesmith
