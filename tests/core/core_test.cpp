#include <atomic>
#include <set>

#include "core/config.hpp"
#include "core/parallel.hpp"
#include "core/sources.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

TEST(Problem, EveryFieldChangesTheKeyAndSurvivesParsing) {
  const std::function<void(Problem&)> changes[] = {
      [](Problem&) {},
      [](Problem& p) { p.op = Op::double_transformer, p.psqt = 8; },
      [](Problem& p) { p.op = Op::double_transformer, p.psqt = 16; },
      [](Problem& p) { p.op = Op::composed_transformer, p.psqt = 8, p.parts = {{{p.inputs}}}; },
      [](Problem& p) { p.op = Op::composed_transformer, p.psqt = 8, p.parts = {{{p.inputs, 2}}}; },
      [](Problem& p) { p.op = Op::composed_transformer, p.psqt = 8, p.parts = {{{p.inputs - 3}, {3}}}; },
      [](Problem& p) {
        p.op = Op::composed_transformer, p.psqt = 8, p.parts = {{{p.inputs}}}, p.rounding = Rounding::binary;
      },
      [](Problem& p) { p.dtype = DataType::float16; },
      [](Problem& p) { p.dtype = DataType::bfloat16; },
      [](Problem& p) { p.deterministic = true; },
      [](Problem& p) { p.direction = Direction::backward; },
      [](Problem& p) { p.index_type = IndexType::int64; },
      [](Problem& p) { p.activation = Activation::relu; },
      [](Problem& p) { p.values = true; },
      [](Problem& p) { p.bias = false; },
      [](Problem& p) { p.alignment = 8; },
      [](Problem& p) { p.inputs += 1; },
      [](Problem& p) { p.width += 4; },
      [](Problem& p) { p.max_active += 1; },
      [](Problem& p) { p.bucket *= 2; }};
  std::set<std::string> keys;
  for (const auto& change : changes) {
    Problem problem = small_linear();
    change(problem);
    EXPECT_TRUE(keys.insert(problem.key()).second) << problem.key();
    EXPECT_EQ(Problem::parse(problem.key()), problem);
  }
}

TEST(Problem, AlignmentFollowsTheRunsOfColumns) {
  const auto alignment = [](Op op, std::int64_t width, std::int64_t psqt) {
    Problem problem{.op = op, .inputs = 1, .width = width, .psqt = psqt};
    problem.settle(1);
    return problem.alignment;
  };
  EXPECT_EQ(alignment(Op::sparse_linear, 1032, 0), 16);
  EXPECT_EQ(alignment(Op::sparse_linear, 1031, 0), 4);
  EXPECT_EQ(alignment(Op::double_transformer, 2068, 8), 8) << "each half has 1030 columns";
  EXPECT_COMPLAINT(alignment(Op::double_transformer, 41, 8), "L1 is 33");
  EXPECT_COMPLAINT(alignment(Op::sparse_linear, 0, 0), "width is 0");
}

TEST(Config, TextIsCanonicalAndNothingElseParses) {
  EXPECT_EQ(Config("f").set("b", "x").set("a", 2).text(), "f(a=2,b=x)");
  EXPECT_EQ(Config::parse("f(b=x,a=2)").text(), "f(a=2,b=x)");
  for (const char* bad :
       {"", "f", "f(", "(a=1)", "f(a)", "f(a=1,)", "f(a=1,a=2)", "f(a=1;evil)", "f(a=-1)", "f()x"}) {
    EXPECT_COMPLAINT(Config::parse(bad), "is not a config");
  }
}

TEST(Space, HoldsOnlyListedValuesThatPassItsRestriction) {
  Space space;
  space.numbers("n", {1, 4, 16}).choices("c", {"a", "b"});
  space.restriction = [](const Config& config) { return config.number("n") < 16; };
  EXPECT_TRUE(space.contains(Config::parse("f(c=b,n=4)")));
  for (const char* outside : {"f(c=b,n=16)", "f(c=b,n=5)", "f(n=4)", "f(c=b,n=4,x=1)", "f(c=b,n=04)"}) {
    EXPECT_FALSE(space.contains(Config::parse(outside))) << outside;
  }
  EXPECT_EQ(space.nearest(Config::parse("f(n=6,x=1)")).text(), "f(c=a,n=4)");
}

TEST(Sources, TheFingerprintFollowsIncludesConstantsAndGeometry) {
  Sources sources{{{"a.cuh", "#pragma once\n#include \"b.cuh\"\nA"}, {"b.cuh", "B"}, {"other.cuh", "C"}}};
  Plan plan;
  plan.steps.push_back({{"kernel", {"a.cuh", "b.cuh"}, {{"n", 1}}}, {1}});
  EXPECT_TRUE(sources.expand(plan.steps[0].kernel.source()).starts_with("B\nA\nstruct"));
  std::set<std::string> prints{sources.fingerprint(plan)};
  sources.files["other.cuh"] = "changed";
  EXPECT_FALSE(prints.insert(sources.fingerprint(plan)).second);
  sources.files["b.cuh"] = "changed";
  EXPECT_TRUE(prints.insert(sources.fingerprint(plan)).second);
  plan.steps[0].kernel.constants[0].second = 2;
  EXPECT_TRUE(prints.insert(sources.fingerprint(plan)).second);
  plan.steps[0].blocks.fixed = 2;
  EXPECT_TRUE(prints.insert(sources.fingerprint(plan)).second);
}

TEST(Problem, ALaterReleasesKeyIsToldFromADamagedOne) {
  Problem problem{.inputs = 500, .width = 64, .max_active = 16};
  problem.settle(600);
  const auto with = [key = problem.key()](const std::string& old, const std::string& replacement) {
    return std::string(key).replace(key.find(old), old.size(), replacement);
  };
  for (const std::string& later :
       {with("sparse-linear", "optimizer-update"), with("float32", "float8"),
        with(" bucket", " scale=1 bucket"), std::string("op=update tensors=3 bucket=64")})
    EXPECT_TRUE(Problem::is_from_later_release(later)) << later;
  for (const std::string& other :
       {problem.key(), with("width=64", "width=-5"), with(" width=64", ""), with("float32", "fl\xff"),
        std::string("garbage bucket=64"), std::string()})
    EXPECT_FALSE(Problem::is_from_later_release(other)) << other;
}

TEST(Parallel, RunsEachTaskOnceEvenWhenNested) {
  std::vector<std::atomic<int>> runs(400);
  parallel_for(20, 4, [&](std::int64_t i) {
    parallel_for(20, 4, [&](std::int64_t j) { ++runs[static_cast<std::size_t>(i * 20 + j)]; });
  });
  for (const auto& count : runs) EXPECT_EQ(count, 1);
}

}  // namespace
}  // namespace sparsesmith
