#include <atomic>
#include <set>

#include "core/config.hpp"
#include "core/parallel.hpp"
#include "core/sources.hpp"
#include "core/text.hpp"
#include "kernels/nnue/layer/problem.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

TEST(Problem, EveryOptionChangesTheKeyAndSurvivesParsing) {
  std::set<std::string> keys;
  for (const char* change :
       {"", "op=double-transformer", "op=double-transformer psqt=16", "op=composed-transformer tables=500",
        "op=composed-transformer tables=500/2", "op=composed-transformer tables=497,3",
        "op=composed-transformer tables=500 rounding=none", "dtype=float16", "dtype=bfloat16",
        "deterministic=1", "direction=backward", "index=int64", "activation=relu", "values=1", "bias=0",
        "alignment=8", "inputs=501", "width=68", "max_active=17"}) {
    for (const int batch : {600, 1200}) {
      const Problem problem =
          problem_of(text("op=sparse-linear inputs=500 width=64 max_active=16 {}", change), batch);
      EXPECT_TRUE(keys.insert(problem.key()).second) << problem.key();
      EXPECT_EQ(Problem::parse(problem.key()), problem);
      EXPECT_EQ(Problem::parse(problem.key()).hash(), problem.hash());
    }
  }
}

TEST(Problem, KeysAreTheFirstReleases) {
  const std::string table = " inputs=500 width=64 psqt=";
  const std::pair<const char*, std::string> keys[] = {
      {"op=sparse-linear deterministic=1",
       "op=sparse-linear direction=forward dtype=float32 index=int32" + table +
           "0 max_active=12 values=0 bias=1 activation=none alignment=16 deterministic=1"},
      {"op=double-transformer", "op=double-transformer direction=forward dtype=float32 index=int32" + table +
                                    "8 max_active=12 values=0 bias=1 activation=none alignment=16"},
      {"op=composed-transformer tables=200,300/10 deterministic=1",
       "op=composed-transformer direction=forward dtype=float32 index=int32" + table +
           "8 max_active=12 values=0 bias=1 activation=none alignment=16 tables=200,300/10 rounding=binary "
           "deterministic=1"},
      {"op=embedding-bag pooling=mean",
       "op=embedding-bag direction=forward dtype=float32 index=int64" + table +
           "0 max_active=16 values=0 bias=0 activation=none alignment=16 pooling=mean offsets=0 "
           "gradient=dense values_gradient=0 outputs=0 tf32=0 tiered=0"}};
  for (const auto& [fields, key] : keys)
    EXPECT_EQ(problem_of(text("{} inputs=500 width=64 max_active=12", fields), 600).key(),
              key + " bucket=1024");
}

TEST(Problem, PaddingInAnOperationsStructIsNoPartOfIt) {
  const auto clean = small_linear().as<LayerProblem>();
  LayerProblem dirty;
  std::memset(static_cast<void*>(&dirty), 0xab, sizeof dirty);
  static_cast<ProblemBase&>(dirty) = clean;
  for (const Option& option : clean.op->declared.options) option.set(&dirty, option.get(&clean));
  EXPECT_EQ(Problem(dirty), small_linear());
}

TEST(Problem, AlignmentFollowsTheRangesOfColumns) {
  const auto alignment = [](const char* op, int width) {
    return problem_of(text("op={} inputs=1 width={} max_active=1", op, width), 1).alignment;
  };
  EXPECT_EQ(alignment("sparse-linear", 1032), 16);
  EXPECT_EQ(alignment("sparse-linear", 1031), 4);
  EXPECT_EQ(alignment("double-transformer", 2068), 8) << "each half has 1030 columns";
  EXPECT_COMPLAINT(alignment("double-transformer", 41), "L1 is 33");
  EXPECT_COMPLAINT(alignment("sparse-linear", 0), "width is 0");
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
  const Problem problem = small_linear();
  const auto with = [key = problem.key()](const std::string& old, const std::string& replacement) {
    return std::string(key).replace(key.find(old), old.size(), replacement);
  };
  for (const std::string& later :
       {with("sparse-linear", "optimizer-update"), with("float32", "float8"),
        with(" bucket", " scale=1 bucket"), std::string("op=not-yet-invented tensors=3 bucket=64")})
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

TEST(Parallel, TheTightestQuotaOfAGroupAndItsAncestorsLimitsTheCores) {
  const TemporaryFolder root;
  for (const char* group : {"job/step", "cpu/old"}) std::filesystem::create_directories(root.path(group));
  root.write("job/step/cpu.max", "max 100000\n");
  root.write("cpu/cpu.cfs_quota_us", "-1\n");
  root.write("cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cores_within_quota(root.path(), "/job/step"), std::numeric_limits<int>::max());
  root.write("job/cpu.max", "250000 100000\n");
  EXPECT_EQ(cores_within_quota(root.path(), "/job/step"), 3);
  root.write("cpu/old/cpu.cfs_quota_us", "400000\n");
  root.write("cpu/old/cpu.cfs_period_us", "50000\n");
  EXPECT_EQ(cores_within_quota(root.path(), "/old"), 8);
  root.write("cpu.max", "50000 100000\n");
  EXPECT_EQ(cores_within_quota(root.path(), "/a/group/outside/the/container"), 1);
}

}  // namespace
}  // namespace sparsesmith
