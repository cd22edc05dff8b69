#include <set>

#include "core/registry.hpp"
#include "core/text.hpp"
#include "kernels/embedding/lookup/problem.hpp"
#include "kernels/nnue/layer/problem.hpp"
#include "tests/kernels/contract.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

/// Gives a function that draws a size from 1 to 2^bits, with each magnitude about as likely.
auto sizes_from(Random& random) {
  return [&random](std::size_t bits) {
    return static_cast<std::int64_t>(1 + random.below(std::size_t{1} << random.below(bits + 1)));
  };
}

template <class P>
P validated(const P& typed, std::int64_t batch) {
  Problem problem = typed;
  problem.validate(batch);
  return problem.as<P>();
}

TEST(Catalog, EveryShapeHasADefaultWithinTheLimits) {
  Random random(1);
  const auto up_to = sizes_from(random);
  for (int round = 0; round < 400; ++round) {
    LayerProblem problem;
    problem.op = &operation_named(round % 3 == 0 ? "double-transformer" : "sparse-linear");
    problem.direction = both_directions[round % 2];
    problem.values = round % 3 == 1;
    problem.alignment = 4 << random.below(3);
    problem.inputs = up_to(30);
    problem.width = up_to(17);
    problem.max_active = up_to(12) - 1;
    if (round % 3 == 0) {
      problem.psqt = up_to(5);
      problem.width = 2 * problem.width + problem.psqt;
    }
    problem = validated(problem, up_to(20));
    for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90), test_platform().describe(cpu_ordinal)}) {
      const Catalog catalog = test_platform().catalog(problem, device);
      for (const bool is_frugal : {true, false}) {
        const Candidate guess = (is_frugal ? catalog.frugal() : catalog).guesses().front();
        EXPECT_NE(guess.config.family(), "classic") << Problem(problem).key();
        const std::int64_t rows = problem.most_rows() / 2 + 2;
        const bool has_extra = !is_frugal && problem.direction == Direction::backward;
        EXPECT_LE(guess.plan.workspace_bytes(rows, true), 16 * (rows * problem.max_active + problem.inputs) +
                                                              4096 +
                                                              (has_extra ? 4 * rows * problem.width : 0))
            << Problem(problem).key();
        for (const Step& step : guess.plan.steps) EXPECT_LE(step.shared_bytes, device.shared_bytes_per_block);
      }
    }
  }
}

TEST(Catalog, SoDoesEveryTypeEveryCompositionAndDeterminism) {
  Random random(2);
  const auto up_to = sizes_from(random);
  for (int round = 0; round < 600; ++round) {
    LayerProblem problem;
    problem.op = &operation_named(
        std::array{"sparse-linear", "double-transformer", "composed-transformer"}[round % 3]);
    problem.direction = both_directions[round % 2];
    problem.inputs = up_to(26);
    problem.width = 2 * up_to(13);
    problem.max_active = up_to(10) - 1;
    problem.deterministic = random.below(2) == 0;
    if (problem.is_transformer()) problem.width += problem.psqt = up_to(4);
    if (round % 3 == 2) {
      problem.parts = {{{problem.inputs, problem.inputs / up_to(6)}}};
      problem.rounding = static_cast<Rounding>(random.below(3));
    } else {
      problem.dtype = static_cast<DataType>(random.below(3));
      problem.values = !problem.is_transformer() && random.below(2) == 0;
    }
    problem = validated(problem, up_to(18));
    for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90), test_platform().describe(cpu_ordinal)}) {
      const Catalog catalog = test_platform().catalog(problem, device);
      for (const Catalog& either : {catalog, catalog.frugal()})
        EXPECT_NE(either.guesses().front().config.family(), "classic") << Problem(problem).key();
    }
  }
}

TEST(Catalog, SoDoesEveryEmbeddingAndItCanBeCaptured) {
  Random random(3);
  const auto up_to = sizes_from(random);
  const auto flip = [&] { return random.below(2) == 0; };
  for (int round = 0; round < 800; ++round) {
    LookupProblem problem;
    problem.op = &operation_named(
        std::array{"embedding", "embedding-bag", "embedding-linear", "prepared-table"}[round % 4]);
    problem.dtype = static_cast<DataType>(random.below(3));
    problem.inputs = up_to(30);
    problem.width = up_to(14);
    problem.max_active = up_to(10) - 1;
    problem.gradient = static_cast<TableGradient>(random.below(3));
    problem.tiered = problem.op == &prepared_table_operation() && flip();
    if (problem.op == &embedding_linear_operation()) problem.outputs = up_to(13);
    if (problem.op == &embedding_bag_operation() || (problem.op == &prepared_table_operation() && flip())) {
      problem.values = flip();
      problem.pooling = problem.values || flip() ? Pooling::sum : Pooling::mean;
      problem.offsets = flip();
      problem.values_gradient = problem.values && problem.op == &embedding_bag_operation() && flip();
    }
    problem = validated(problem, up_to(20));
    EXPECT_EQ(Problem::parse(Problem(problem).key()), Problem(problem));
    for (const Direction direction : Problem(problem).directions()) {
      for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90), test_platform().describe(cpu_ordinal)}) {
        const Plan plan =
            test_platform().catalog(Problem(problem).facing(direction), device).guesses().front().plan;
        EXPECT_FALSE(plan.waits()) << Problem(problem).key();
        for (const Step& step : plan.steps) EXPECT_LE(step.shared_bytes, device.shared_bytes_per_block);
      }
    }
  }
}

TEST(Catalog, SoDoesEveryBucketedLayer) {
  Random random(5);
  const auto up_to = sizes_from(random);
  for (int round = 0; round < 1000; ++round) {
    const std::string fields =
        text("op=bucketed-linear in_features={} out_features={} buckets={}", up_to(12), up_to(10), up_to(8));
    const Problem problem = problem_of(fields, up_to(20));
    for (const Direction direction : both_directions)
      EXPECT_NO_THROW(test_platform().catalog(problem.facing(direction), paper_gpu(75)).guesses())
          << problem.key();
  }
}

TEST(Catalog, SoDoesEveryCollection) {
  Random random(6);
  const auto up_to = sizes_from(random);
  const auto one_of = [&](const std::vector<const char*>& words) {
    return words[random.below(words.size())];
  };
  for (int round = 0; round < 1000; ++round) {
    const std::int64_t width = up_to(9) << random.below(4);
    const bool pools = random.below(3) > 0;
    const std::string fields = text(
        "op=embedding-collection collection={}x{}x{},{}x{}/{} bag_length={} pooling={} optimizer={} dtype={}",
        up_to(6), up_to(24), width, up_to(30), pools ? up_to(11) : width, up_to(2), up_to(8),
        pools ? one_of({"sum", "mean", "sum values=1 values_gradient=1"}) : "none",
        one_of({"none", "sgd", "adagrad", "rowwise_adagrad", "adam"}), one_of({"float32", "bfloat16"}));
    const Problem problem = problem_of(fields, up_to(14));
    EXPECT_EQ(Problem::parse(problem.key()), problem);
    for (const Direction direction : both_directions) {
      for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90), test_platform().describe(cpu_ordinal)})
        EXPECT_NO_THROW(test_platform().catalog(problem.facing(direction), device).guesses())
            << problem.key();
    }
  }
}

TEST(Catalog, ASparsePassNeedsLittleMoreWorkspaceForAHundredTimesTheRows) {
  for (const char* fields : {"op=embedding width=16 max_active=1 gradient=sparse inputs=#",
                             "op=embedding-collection optimizer=adam collection=#x16"}) {
    for (const DeviceInfo& device : {paper_gpu(90), test_platform().describe(cpu_ordinal)}) {
      const auto bytes_for = [&](int rows) {
        std::string filled = fields;
        const Problem problem = problem_of(filled.replace(filled.find('#'), 1, std::to_string(rows)), 4096);
        const Catalog catalog = test_platform().catalog(problem.facing(Direction::backward), device);
        return catalog.guesses().front().plan.workspace_bytes(4096, false);
      };
      EXPECT_LE(bytes_for(100'000'000), 3 * bytes_for(1'000'000) / 2) << fields;
    }
  }
}

TEST(Catalog, RefusesWhatTheDeviceCannotRun) {
  const Problem problem = small_linear(32768).facing(Direction::backward);
  const Catalog hopper = test_platform().catalog(problem, paper_gpu(90));
  Config large = hopper.guesses().front().config;
  ASSERT_EQ(large.family(), "tile_reduce");
  large.set("tile", 1640);
  EXPECT_TRUE(hopper.admit(large));
  EXPECT_FALSE(test_platform().catalog(problem, paper_gpu(75)).admit(large));
}

TEST(Catalog, AConfigWithAValueOutsideItsSpaceOrWithoutAParameterIsRefused) {
  const Problem problem = problem_of("op=double-transformer inputs=24576 width=1032 max_active=32", 16384);
  const Catalog catalog = test_platform().catalog(problem.facing(Direction::backward), paper_gpu(90));
  const auto admits = [&](const char* more) {
    const std::string config =
        text("bucket_reduce(bias=fused,chunks=3,in_flight=2,lanes=32,{}vector=4)", more);
    return catalog.admit(std::string_view(config)).has_value();
  };
  EXPECT_TRUE(admits("prologue=fused,threads=128,"));
  EXPECT_FALSE(admits("prologue=fused,threads=32,"));
  EXPECT_FALSE(admits("threads=128,"));
  EXPECT_FALSE(admits("prologue=fused,threads=128,views=apart,"));
}

TEST(Catalog, WithoutAtomicsTheDefaultSharesAHotRowOutAtAnyBatch) {
  for (const char* fields : {"inputs=4096 width=64 max_active=128 deterministic=1",
                             "inputs=768 width=512 max_active=32 dtype=bfloat16",
                             "inputs=88944 width=3080 max_active=4 dtype=float16"}) {
    for (const std::int64_t batch : {64, 2048, 32768}) {
      const Problem problem =
          problem_of(text("op=sparse-linear {}", fields), batch).facing(Direction::backward);
      for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90)})
        EXPECT_EQ(test_platform().catalog(problem, device).guesses().front().config.family(), "split_reduce")
            << problem.key();
    }
  }
}

TEST(Catalog, AHeldGpuGetsTheDefaultsOfAnOlderCard) {
  const Problem problem = problem_of("op=double-transformer inputs=24576 width=136 max_active=32", 16384);
  const auto vector_on = [&](const DeviceInfo& device) {
    return test_platform()
        .catalog(problem.facing(Direction::backward), device)
        .guesses()
        .front()
        .config.number("vector");
  };
  const DeviceInfo as_ada = paper_gpu(90).held_to(89);
  EXPECT_EQ(as_ada.shared_bytes_per_block, 99 << 10);
  EXPECT_NE(as_ada.key(), paper_gpu(90).held_to(75).key());
  EXPECT_EQ(vector_on(paper_gpu(90)), 4);
  EXPECT_EQ(vector_on(as_ada), 1);
  EXPECT_EQ(vector_on(paper_gpu(75)), 1);
}

TEST(Catalog, TwoHundredRowLengthsTakeAtMostTwelveRoundsOfCompiling) {
  for (const char* fields :
       {"op=sparse-linear inputs=20000 width=192", "op=sparse-linear inputs=88944 width=1032",
        "op=sparse-linear inputs=24576 width=512 dtype=bfloat16",
        "op=double-transformer inputs=88944 width=1032"}) {
    for (const std::int64_t batch : {2048, 16384}) {
      std::set<std::string> compiled;
      int rounds = 0;
      for (int slots = 1; slots <= 200; ++slots) {
        const Problem problem = problem_of(text("{} max_active={}", fields, slots), batch);
        for (const Direction direction : both_directions) {
          const std::size_t before = compiled.size();
          const Plan plan =
              test_platform().catalog(problem.facing(direction), paper_gpu(90)).guesses().front().plan;
          for (const Step& step : plan.steps) compiled.insert(step.kernel.source());
          rounds += compiled.size() > before ? 1 : 0;
        }
      }
      EXPECT_LE(rounds, 12) << fields << " at a batch of " << batch;
    }
  }
}

TEST(Catalog, EveryValueOfEverySpaceIsLegalSomewhere) {
  std::set<std::string> listed, legal;
  Random random(4);
  for (const char* fields :
       {"op=sparse-linear inputs=24576 width=1032 max_active=288 activation=relu",
        "op=sparse-linear inputs=24576 width=136 max_active=288 activation=relu",
        "op=sparse-linear inputs=9000 width=1032 max_active=64 dtype=bfloat16 deterministic=1",
        "op=composed-transformer inputs=900 tables=900 width=1032 max_active=32",
        "op=embedding-bag inputs=900 width=1024 max_active=32 pooling=sum",
        "op=embedding-linear inputs=900 width=64 max_active=1 outputs=64",
        "op=prepared-table inputs=900 width=1024 max_active=1", "op=update clip=1",
        "op=embedding-collection collection=2x900x512 optimizer=sgd",
        "op=embedding-collection collection=2x900x64 pooling=none",
        "op=bucketed-linear in_features=1024 out_features=32 buckets=8",
        "op=bucketed-linear in_features=1536 out_features=16 buckets=8"}) {
    const Problem problem = problem_of(fields, 32768);
    for (const Direction direction : problem.directions()) {
      const Catalog catalog = test_platform().catalog(problem.facing(direction), paper_gpu(90));
      for (const auto& [family, space] : catalog.entries()) {
        for (const Parameter& parameter : space.parameters) {
          for (const std::string& value : parameter.values) {
            const std::string name = text("{} {}={}", family->name(), parameter.name, value);
            listed.insert(name);
            for (int attempt = 0; attempt < 2000 && !legal.contains(name); ++attempt) {
              Config config(family->name());
              for (const Parameter& other : space.parameters)
                config.set(other.name, other.values[random.below(other.values.size())]);
              if (catalog.admit(config.set(parameter.name, value))) legal.insert(name);
            }
          }
        }
      }
    }
  }
  EXPECT_GT(listed.size(), 300U);
  for (const std::string& name : listed) EXPECT_TRUE(legal.contains(name)) << name;
}

}  // namespace
}  // namespace sparsesmith
