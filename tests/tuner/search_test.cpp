#include <set>

#include "core/parallel.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tuner/cost_model.hpp"
#include "tuning/recording_file.hpp"

namespace sparsesmith {
namespace {

/// Two families over a grid. "good" has its optimum, 100, at x=7, y=2; "poor" is ten times as slow.
Recording bowl() {
  Space grid;
  grid.numbers("x", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9})
      .numbers("y", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9})
      .choices("z", {"a", "b"}, Level::fine);
  std::map<Point, Recorded> entries;
  for (std::uint16_t i = 0; i < 400; ++i) {
    const Point point{i / 200U,
                      {static_cast<std::uint16_t>(i % 10), static_cast<std::uint16_t>(i / 10 % 10),
                       static_cast<std::uint16_t>(i / 100 % 2)}};
    const double x = point.ranks[0] - 7, y = point.ranks[1] - 2;
    entries[point].time_us = point.ranks[0] == 3 ? 0
                                                 : (100 + 4 * x * x + 4 * y * y + 2 * point.ranks[2]) *
                                                       (point.branch == 0 ? 10 : 1);
  }
  return {{{"poor", grid.parameters}, {"good", grid.parameters}}, entries};
}

class ScriptedBench final : public Bench {
 public:
  explicit ScriptedBench(const Recording& recording) : recording_(recording) {}

  Trial admit(const Config& config) override {
    ++admitted;
    time_us_ = recording_.entries().at(recording_.point_of(config).value()).time_us;
    return {.config = config.text(), .verdict = time_us_ > 0 ? Verdict::ok : Verdict::wrong};
  }
  std::vector<double> time(int, int count) override {
    return std::vector(static_cast<std::size_t>(count), time_us_);
  }

  int admitted = 0;

 private:
  const Recording& recording_;
  double time_us_ = 0;
};

std::vector<std::string> configs_of(const std::vector<Trial>& trials) {
  std::vector<std::string> configs(trials.size());
  std::ranges::transform(trials, configs.begin(), &Trial::config);
  return configs;
}

class EveryStrategy : public testing::TestWithParam<std::string> {
 protected:
  std::vector<Trial> run(const SearchOptions& options, std::uint64_t seed = 1) {
    return search(space_, *make_strategy(GetParam(), space_, seed), bench_, options);
  }

  Recording space_ = bowl();
  ScriptedBench bench_{space_};
};

TEST_P(EveryStrategy, TriesEachConfigExactlyOnce) {
  const auto configs = configs_of(run({.lookahead = 16}));
  EXPECT_EQ(configs.size(), 400U);
  EXPECT_EQ(std::set(configs.begin(), configs.end()).size(), 400U);
}

TEST_P(EveryStrategy, TheSameSeedAndTimingsGiveTheSameTrials) {
  const SearchOptions options{.evaluations = 60, .lookahead = 16};
  EXPECT_EQ(configs_of(run(options)), configs_of(run(options)));
  EXPECT_EQ(configs_of(run(options)) == configs_of(run(options, 2)), GetParam() == "exhaustive");
}

TEST_P(EveryStrategy, ResumingRepeatsNoTrialAndChangesNoChoice) {
  const auto whole = run({.evaluations = 60, .lookahead = 16});
  bench_.admitted = 0;
  EXPECT_EQ(
      configs_of(run({.known = {whole.begin(), whole.begin() + 25}, .evaluations = 60, .lookahead = 16})),
      configs_of(whole));
  EXPECT_EQ(bench_.admitted, 35);
}

TEST_P(EveryStrategy, StopsAtItsDeadlineOrWhenItGainsNoMore) {
  const std::vector<Config> required{Config::parse("good(x=7,y=2,z=a)"), Config::parse("poor(x=0,y=0,z=a)")};
  const Clock one_second_a_trial = [&] { return bench_.admitted; };
  EXPECT_EQ(run({.required = required, .clock = one_second_a_trial, .deadline = 10}).size(), 10U);
  EXPECT_EQ(run({.required = required, .clock = one_second_a_trial, .deadline = 0}).size(), 2U);
  EXPECT_EQ(run({.required = required, .patience = 30}).size(), 31U);
}

INSTANTIATE_TEST_SUITE_P(Search, EveryStrategy, testing::ValuesIn(strategy_names()),
                         [](const auto& strategy) { return strategy.param; });

TEST(Search, TheBudgetMovesToTheFamilyWithPromise) {
  for (const char* strategy : {"guided", "neighbourhood"}) {
    const Replay result =
        replay(bowl(), {.strategy = strategy, .evaluations = 100, .stops_at_optimum = false}, 1);
    EXPECT_EQ(result.fractions.back(), 1) << strategy;
    EXPECT_LT(
        std::ranges::count(result.trials, "poor", [](const Trial& trial) { return family_of(trial.config); }),
        15)
        << strategy;
  }
}

TEST(Search, AReplayThatStopsAtTheOptimumGivesTheSameFractions) {
  const Replay whole = replay(bowl(), {.strategy = "guided", .stops_at_optimum = false}, 1);
  const Replay stopped = replay(bowl(), {.strategy = "guided"}, 1);
  EXPECT_LT(stopped.trials.size(), whole.trials.size());
  EXPECT_EQ(stopped.fractions, whole.fractions);
}

TEST(Search, AHandicapSteersTheSearchAndEntersNoTrialsTime) {
  const Recording space = bowl();
  ScriptedBench bench(space);
  const auto handicap_us = [](const Config& config) { return config.family() == "good" ? 1e4 : 0; };
  const auto trials = search(space, *make_strategy("guided", space, 1), bench,
                             {.evaluations = 60, .handicap_us = handicap_us});
  EXPECT_LT(std::ranges::count(trials, "good", [](const Trial& trial) { return family_of(trial.config); }),
            15);
  for (const Trial& trial : trials) {
    EXPECT_EQ(trial.timing.time_us,
              space.entries().at(space.point_of(Config::parse(trial.config)).value()).time_us);
  }
}

std::vector<Replay> thirty_replays(const Recording& recording, const ReplayOptions& options) {
  std::vector<Replay> replays(30);
  parallel_for(30, usable_cores(), [&](std::int64_t seed) {
    replays[static_cast<std::size_t>(seed)] = replay(recording, options, static_cast<std::uint64_t>(seed));
  });
  return replays;
}

TEST(Search, GuidedSearchMeetsItsBarsOnPublishedSpaces) {
  double after[3] = {};
  for (const char* name : {"convolution-a100", "convolution-a4000", "gemm-rtx3090", "pnpoly-rtx3090"}) {
    REQUIRE_TEST_DATA(path, text("spaces/{}.json.gz", name));
    for (const Replay& result :
         thirty_replays(read_recording(path, false), {std::string(default_strategy), 200})) {
      for (int i = 0; i < 3; ++i) after[i] += result.fractions.at((std::size_t{50} << i) - 1) / 120;
    }
  }
  EXPECT_GE(after[0], 0.91);
  EXPECT_GE(after[1], 0.97);
  EXPECT_GE(after[2], 0.995);
}

Recording own_space() {
  return read_recording(source_path("tests/tuner/halfka-128-backward-h200.json.gz"), true);
}

TEST(Search, OnOurOwnSpaceRacingIsCheapAndLosesNothing) {
  double fraction = 0, with_repeats = 0, share = 0;
  for (const Replay& result : thirty_replays(own_space(), {std::string(default_strategy), 100, 16, true})) {
    fraction += result.fractions.back() / 30;
    with_repeats += result.fraction_with_32_repeats / 30;
    share += result.share_of_32_repeats / 30;
  }
  EXPECT_GE(fraction, 0.97);
  EXPECT_GE(fraction, 0.99 * with_repeats);
  EXPECT_LE(share, 0.25);
}

TEST(CostModel, ItAndTheSpacesPruneSlowConfigsAndNoFastOne) {
  const Recording recording = own_space();
  Problem problem = Problem::from("op=sparse-linear direction=backward inputs=24576 width=136 max_active=32");
  problem.validate(32768);
  const Catalog catalog = test_platform().catalog(problem, paper_gpu(90));
  std::map<Point, double> estimates;
  std::vector<double> least_estimates(recording.branches().size(), HUGE_VAL);
  double least_time = HUGE_VAL;
  for (const auto& [point, entry] : recording.entries()) {
    const Config config = recording.config_of(point);
    const auto candidate = catalog.admit_nearest(config);
    // The recording has values that the spaces leave out. The nearest config differs in those.
    const auto family = std::ranges::find(catalog.entries(), config.family(),
                                          [](const Catalog::Entry& own) { return own.family->name(); });
    const Config nearest = family->space.nearest(config);
    const bool is_left_out = std::ranges::any_of(
        config.values(), [&](const auto& value) { return !nearest.is(value.first, value.second); });
    if ((!candidate && !is_left_out) || entry.time_us == 0) continue;
    estimates[point] = is_left_out ? HUGE_VAL : estimate_us(candidate->plan, catalog.target());
    least_estimates[point.branch] = std::min(least_estimates[point.branch], estimates[point]);
    least_time = std::min(least_time, entry.time_us);
  }
  std::size_t pruned = 0;
  for (const auto& [point, estimate] : estimates) {
    if (estimate <= hopeless_estimate * least_estimates[point.branch]) continue;
    ++pruned;
    // A space leaves a value out because it was measured as slow. The cost model only estimates, so it needs
    // a wider margin.
    const double margin = estimate == HUGE_VAL ? 1.25 : 1.5;
    EXPECT_GT(recording.entries().at(point).time_us, margin * least_time)
        << recording.config_of(point).text();
  }
  EXPECT_GT(pruned, estimates.size() / 10);
}

}  // namespace
}  // namespace sparsesmith
