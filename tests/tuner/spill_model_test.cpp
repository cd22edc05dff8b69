#include "tuner/spill_model.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "tuner/search.hpp"

namespace sparsesmith {
namespace {

/// One family whose kernel is faster with more threads and more loads in flight. Its estimate of registers
/// misses the loads. `tile` is read at run time, so configs that differ only there share a kernel.
class HungrySpace final : public SearchSpace {
 public:
  explicit HungrySpace(const Space& space) { branches_ = {{"hungry", space.parameters}}; }
  HungrySpace()
      : HungrySpace(Space()
                        .numbers("threads", {128, 256, 512, 640, 768, 1024})
                        .numbers("in_flight", {1, 2, 4, 8})
                        .numbers("chunks", {1, 2, 4})
                        .numbers("tile", {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})) {}

  bool is_legal(const Point&) const override { return true; }

  std::vector<Step> compiled_steps(const Point& point) const override {
    ++plans;
    const Config config = config_of(point);
    const Kernel sort{.name = "sort", .threads = 1024};
    const Kernel reduce{
        .name = "reduce",
        .constants = {{"in_flight", config.number("in_flight")}, {"chunks", config.number("chunks")}},
        .threads = config.number("threads")};
    return {{.kernel = sort}, {.kernel = reduce, .traffic = {.registers = 56}}};
  }

  Resources compile(const Point& point) const {
    const Config config = config_of(point);
    const int need = 30 + 8 * config.number("in_flight") * config.number("chunks");
    const int limit = register_limit(compiled_steps(point).back().kernel);
    return {.registers = std::min(limit, need + need / 8), .local_bytes = 4 * std::max(0, need - limit)};
  }

  mutable int plans = 0;
};

class HungryBench final : public Bench {
 public:
  explicit HungryBench(const HungrySpace& space) : space_(space) {}

  Trial admit(const Config& config) override {
    const Resources resources = space_.compile(space_.point_of(config).value());
    time_us_ = 1e5 / config.number("threads") * (1 + 1.0 / config.number("in_flight")) +
               config.number("chunks") + config.number("tile");
    return {.config = config.text(),
            .verdict = resources.local_bytes > 0 ? Verdict::spills : Verdict::ok,
            .resources = resources};
  }
  std::vector<double> time(int, int count) override {
    return std::vector(static_cast<std::size_t>(count), time_us_);
  }

 private:
  const HungrySpace& space_;
  double time_us_ = 0;
};

std::vector<Trial> search_hungry(const char* strategy, std::size_t evaluations, std::uint64_t seed) {
  const HungrySpace space;
  HungryBench bench(space);
  return search(space, *make_strategy(strategy, space, seed), bench,
                {.required = {Config::parse("hungry(chunks=1,in_flight=2,threads=512,tile=4)")},
                 .evaluations = evaluations,
                 .lookahead = 16});
}

TEST(SpillModel, LaunchBoundsLeaveEachThreadTheRegistersThatTheCompilerUses) {
  for (const auto& [threads, blocks, limit] :
       {std::tuple{1024, 1, 64}, {768, 1, 80}, {64, 24, 40}, {128, 16, 32}, {512, 1, 128}, {32, 1, 255}})
    EXPECT_EQ(register_limit({.threads = threads, .resident_blocks = blocks}), limit) << threads;
}

TEST(SpillModel, OneCompileSettlesEveryConfigThatSharesItsKernel) {
  const HungrySpace space;
  SpillModel model(space);
  const auto point = [&](int in_flight, int threads, int tile) {
    return space
        .point_of(Config("hungry")
                      .set("chunks", 1)
                      .set("in_flight", in_flight)
                      .set("threads", threads)
                      .set("tile", tile))
        .value();
  };
  for (const int in_flight : {4, 8})
    model.learn(point(in_flight, 1024, 1), space.compile(point(in_flight, 1024, 1)));
  EXPECT_EQ(model.risk(point(4, 1024, 9)), 0);
  EXPECT_EQ(model.risk(point(8, 1024, 9)), 1);
  // Of the kernels that were not compiled, the first needs 46 of its 64 registers, and the second 94 of 80.
  EXPECT_LT(model.risk(point(2, 1024, 1)), 0.5);
  EXPECT_GT(model.risk(point(8, 768, 1)), model.risk(point(2, 1024, 1)));
  EXPECT_LT(model.risk(point(8, 256, 1)), 0.001);
}

TEST(SpillModel, SearchesRarelySpillAndStillReachTheBestConfigAtTheLimit) {
  for (const char* strategy : {"guided", "neighbourhood", "random"}) {
    std::ptrdiff_t spills = 0;
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
      const std::vector<Trial> trials = search_hungry(strategy, 200, seed);
      ASSERT_EQ(trials.size(), 200U);
      spills += std::ranges::count(trials, Verdict::spills, &Trial::verdict);
      if (strategy == default_strategy) {
        EXPECT_EQ(
            std::ranges::count(trials, "hungry(chunks=1,in_flight=4,threads=1024,tile=1)", &Trial::config), 1)
            << seed;
      }
    }
    EXPECT_LT(spills, 60) << strategy;
  }
}

TEST(SpillModel, AConfigThatSeemedRiskyIsProposedOnceItsKernelIsKnownToFit) {
  const HungrySpace space(Space()
                              .numbers("threads", {1024})
                              .numbers("in_flight", {2})
                              .numbers("chunks", {1})
                              .numbers("tile", {1, 2}));
  const auto point = [&](int tile) {
    return space.point_of(Config::parse("hungry(chunks=1,in_flight=2,threads=1024)").set("tile", tile))
        .value();
  };
  const auto strategy = make_strategy("random", space, 0);
  strategy->take(point(1));
  EXPECT_EQ(strategy->propose(), std::nullopt);
  strategy->observe(point(1), 10, space.compile(point(1)));
  EXPECT_EQ(strategy->propose(), point(2));
}

TEST(SpillModel, AFamilyThatIsRiskyThroughoutIsSampledAndNotEnumerated) {
  std::vector<int> values(100);
  std::iota(values.begin(), values.end(), 1);
  for (const char* strategy : {"neighbourhood", "random"}) {
    const HungrySpace space(Space()
                                .numbers("threads", {1024})
                                .numbers("in_flight", {8})
                                .numbers("chunks", {4})
                                .numbers("tile", values)
                                .numbers("parts", values));
    EXPECT_EQ(make_strategy(strategy, space, 0)->propose(), std::nullopt) << strategy;
    EXPECT_LT(space.plans, 1000) << strategy;
  }
}

TEST(SpillModel, AnExhaustiveSearchStillTriesEveryConfig) {
  const std::vector<Trial> trials = search_hungry("exhaustive", 10000, 0);
  EXPECT_EQ(trials.size(), 864U);
  EXPECT_GT(std::ranges::count(trials, Verdict::spills, &Trial::verdict), 200);
}

}  // namespace
}  // namespace sparsesmith
