#include "tuning/tuning_job.hpp"

#include <map>
#include <set>

#include "cpu/cpu_device.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/records.hpp"
#include "tuner/strategy.hpp"
#include "tuning/inspection.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;

/// Runs the CPU's real kernels, but times them by a script: by default, wider slices are faster.
class ScriptedDevice final : public CpuDevice {
 public:
  std::function<double(int slice, int vector)> time_of = [](int slice, int vector) {
    return 100 + 640.0 / slice + std::abs(vector - 8);
  };
  std::function<bool(int slice)> compiles = [](int) { return true; }, spills = [](int) { return false; };
  std::function<std::string()> disturbance = [] { return ""; };

  std::set<double> timed_despite_spills;

  Binary compile(const Kernel& kernel) override {
    if (!compiles(constant(kernel, "slice"))) fail(Failure::compile, "the compiler's log");
    return {};
  }

  std::unique_ptr<Executable> load(const Plan& plan, const Binaries& binaries) override {
    const Kernel& kernel = plan.steps[0].kernel;
    return std::make_unique<Timed>(CpuDevice::load(plan, binaries),
                                   time_of(constant(kernel, "slice"), constant(kernel, "vector")),
                                   spills(constant(kernel, "slice")));
  }

  std::vector<double> time(std::span<const LaunchGroup> samples) override {
    std::vector<double> times;
    for (const LaunchGroup& sample : samples) {
      const auto& timed = dynamic_cast<const Timed&>(*sample[0].executable);
      if (timed.spills) timed_despite_spills.insert(timed.time_us);
      times.push_back(timed.time_us);
    }
    return times;
  }

  std::string interference() override { return disturbance(); }

 private:
  struct Timed final : Executable {
    Timed(std::unique_ptr<Executable> real, double time_us, bool spills)
        : real(std::move(real)), time_us(time_us), spills(spills) {}
    void enqueue(const Args& args, void* stream, bool) const override { real->launch(args, stream); }
    Resources resources() const override { return {.local_bytes = spills ? 8 : 0}; }

    std::unique_ptr<Executable> real;
    double time_us;
    bool spills;
  };

  static int constant(const Kernel& kernel, const char* name) {
    return static_cast<int>(std::map(kernel.constants.begin(), kernel.constants.end()).at(name));
  }
};

class TuningJobTest : public testing::Test {
 protected:
  Winner tune_forward() {
    TuningObserver silent;
    tune(test_platform(), device_, store_, request_, silent);
    return settled_winners(test_platform(), device_.info(), device_.compiler(), store_,
                           {.problem = request_.workload.problem})
        .value()[0];
  }

  void use_sample() {
    request_.workload.sample =
        std::make_shared<IndexRows>(generate_rows(halfka_profile(), 500, 1, 5, 0).cut(0, 1));
  }

  TemporaryFolder folder_;
  Store store_{folder_.path("tuning.db"), Access::write};
  ScriptedDevice device_;
  TuningRequest request_{
      .workload = {.problem = problem_of("op=sparse-linear inputs=500 width=64 max_active=32", 60),
                   .batch = 60,
                   .profile = halfka_profile()},
      .strategy = std::string(default_strategy)};
};

TEST_F(TuningJobTest, TheFastestWinsAndCarriesItsEvidence) {
  const Winner winner = tune_forward();
  EXPECT_THAT(winner.config, testing::AllOf(HasSubstr("slice=64"), HasSubstr("vector=8")));
  EXPECT_EQ(winner.timing.time_us, 110);
  EXPECT_EQ(winner.timing.samples, 48);
  EXPECT_EQ(winner.default_us, 118);
  EXPECT_TRUE(winner.run.finished);
}

TEST_F(TuningJobTest, ATieKeepsTheIncumbentAndARealGainDoesNot) {
  const std::string first = tune_forward().config;
  device_.time_of = [](int slice, int) { return slice == 16 ? 99.5 : 100; };
  EXPECT_EQ(tune_forward().config, first);
  device_.time_of = [](int slice, int) { return slice == 16 ? 97 : 100; };
  EXPECT_THAT(tune_forward().config, HasSubstr("slice=16"));
}

TEST_F(TuningJobTest, FailuresAreRecordedWithTheirLogAndNeverWin) {
  device_.compiles = [](int slice) { return slice != 64; };
  device_.spills = [](int slice) { return slice == 32; };
  const Winner winner = tune_forward();
  EXPECT_THAT(winner.config, HasSubstr("slice=16"));
  std::map<Verdict, std::string> logs;
  for (const Trial& trial : store_.trials(winner.run.id)) logs[trial.verdict] = trial.log;
  EXPECT_EQ(logs[Verdict::compile_error], "the compiler's log");
  EXPECT_THAT(logs[Verdict::spills], HasSubstr("local memory"));
  EXPECT_THAT(device_.timed_despite_spills, testing::ElementsAre(128)) << "only the backward default";
}

TEST_F(TuningJobTest, WhenNothingCompilesTheLogIsShownAndALaterTuneStartsAfresh) {
  device_.compiles = [](int) { return false; };
  EXPECT_COMPLAINT(tune_forward(), "the compiler's log");
  EXPECT_TRUE(store_.winners().empty());
  device_.compiles = [](int) { return true; };
  EXPECT_EQ(tune_forward().timing.time_us, 110);
}

TEST_F(TuningJobTest, ANoisyResultIsMarkedAndDisplacesNoCleanWinner) {
  device_.disturbance = [] { return "another process"; };
  EXPECT_EQ(tune_forward().noise, "another process");
  device_.disturbance = [] { return ""; };
  const Winner clean = tune_forward();
  EXPECT_EQ(clean.noise, "");
  device_.disturbance = [] { return "another process"; };
  device_.time_of = [](int slice, int) { return slice; };
  EXPECT_EQ(tune_forward().run.id, clean.run.id);
}

TEST_F(TuningJobTest, ABenchmarkSaysWhenItWasDisturbed) {
  Inspection inspection(test_platform(), device_, {}, request_.workload);
  EXPECT_EQ(inspection.bench(Direction::forward).noise, "");
  device_.disturbance = [] { return "another process"; };
  EXPECT_EQ(inspection.bench(Direction::forward).noise, "another process");
}

TEST_F(TuningJobTest, DisturbedFinalsAreRetaken) {
  int looks = 0;
  // The search looks once; the second look is just before the first finals.
  device_.disturbance = [&] { return ++looks == 2 ? "a passing load" : ""; };
  EXPECT_EQ(tune_forward().noise, "");
  EXPECT_GE(looks, 4);
}

TEST_F(TuningJobTest, ARealSampleOutranksGeneratedIndices) {
  tune_forward();
  use_sample();
  EXPECT_FALSE(
      settled_winners(test_platform(), device_.info(), device_.compiler(), store_, request_.workload));
  const Winner real = tune_forward();
  EXPECT_TRUE(real.run.real_sample);
  request_.workload.sample = nullptr;
  device_.time_of = [](int slice, int) { return slice; };
  EXPECT_EQ(tune_forward().run.id, real.run.id);
}

TEST_F(TuningJobTest, AnotherDevicesWinnerIsTriedEarly) {
  DeviceInfo other = device_.info();
  other.name = "Another CPU";
  store_winner(store_, other, small_linear(),
               [](Winner& winner) { winner.config = "cpu_slices(slice=32,threads=1,vector=32)"; });
  EXPECT_EQ(store_.trials(tune_forward().run.id).at(1).config, "cpu_slices(slice=32,threads=1,vector=32)");
}

TEST_F(TuningJobTest, TheDefaultAndTheIncumbentAreTimedEvenIfTheySpill) {
  const Winner incumbent = tune_forward();
  device_.spills = [](int) { return true; };
  const Winner again = tune_forward();
  EXPECT_NE(again.run.id, incumbent.run.id);
  EXPECT_EQ(again.config, incumbent.config);
  EXPECT_EQ(again.default_us, 118);
  EXPECT_THAT(device_.timed_despite_spills, testing::ElementsAre(110, 118, 128))
      << "the incumbent and both defaults";
}

}  // namespace
}  // namespace sparsesmith
