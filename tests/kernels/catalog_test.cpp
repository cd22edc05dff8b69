#include "tests/kernels/contract.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

TEST(Catalog, EveryShapeHasADefaultWithinTheLimits) {
  Random random(1);
  const auto up_to = [&](int bits) {
    return static_cast<std::int64_t>(
        1 + random.below(std::size_t{1} << random.below(static_cast<std::size_t>(bits) + 1)));
  };
  for (int round = 0; round < 400; ++round) {
    Problem problem{.direction = both_directions[round % 2],
                    .values = round % 3 == 1,
                    .alignment = 4 << random.below(3),
                    .inputs = up_to(30),
                    .width = up_to(17),
                    .max_active = up_to(12) - 1};
    if (round % 3 == 0) {
      problem.op = Op::double_transformer;
      problem.psqt = up_to(5);
      problem.width = 2 * problem.width + problem.psqt;
    }
    problem.settle(up_to(20));
    for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90), test_platform().describe(cpu_ordinal)}) {
      const Candidate guess = test_platform().catalog(problem, device).guesses().front();
      EXPECT_NE(guess.config.family(), yardstick_family) << problem.key();
      const std::int64_t rows = problem.most_rows() / 2 + 2;
      EXPECT_LE(guess.plan.workspace_bytes(rows, true),
                16 * (rows * problem.max_active + problem.inputs) + 4096)
          << problem.key();
      for (const Step& step : guess.plan.steps) EXPECT_LE(step.shared_bytes, device.shared_bytes_per_block);
    }
  }
}

TEST(Catalog, SoDoesEveryTypeEveryCompositionAndDeterminism) {
  Random random(2);
  const auto up_to = [&](std::size_t bits) {
    return static_cast<std::int64_t>(1 + random.below(std::size_t{1} << random.below(bits + 1)));
  };
  for (int round = 0; round < 600; ++round) {
    Problem problem{.op = static_cast<Op>(round % 3),
                    .direction = both_directions[round % 2],
                    .inputs = up_to(26),
                    .width = 2 * up_to(13),
                    .max_active = up_to(10) - 1,
                    .deterministic = random.below(2) == 0};
    if (problem.is_transformer()) problem.width += problem.psqt = up_to(4);
    if (problem.is_composed()) {
      problem.parts = {{{problem.inputs, problem.inputs / up_to(6)}}};
      problem.rounding = static_cast<Rounding>(random.below(3));
    } else {
      problem.dtype = static_cast<DataType>(random.below(3));
      problem.values = !problem.is_transformer() && random.below(2) == 0;
    }
    problem.settle(up_to(18));
    for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90), test_platform().describe(cpu_ordinal)})
      EXPECT_NE(test_platform().catalog(problem, device).guesses().front().config.family(), yardstick_family)
          << problem.key();
  }
}

TEST(Catalog, SoDoesEveryEmbeddingAndItCanBeCaptured) {
  Random random(3);
  const auto up_to = [&](std::size_t bits) {
    return static_cast<std::int64_t>(1 + random.below(std::size_t{1} << random.below(bits + 1)));
  };
  const auto flip = [&] { return random.below(2) == 0; };
  for (int round = 0; round < 800; ++round) {
    Problem problem{.op = static_cast<Op>(static_cast<int>(Op::embedding) + round % 4),
                    .dtype = static_cast<DataType>(random.below(3)),
                    .inputs = up_to(30),
                    .width = up_to(14),
                    .max_active = up_to(10) - 1};
    EmbeddingOptions& options = problem.embedding;
    options.gradient = static_cast<TableGradient>(random.below(3));
    options.tiered = problem.op == Op::prepared_table && flip();
    if (problem.op == Op::embedding_linear) options.outputs = up_to(13);
    if (problem.op == Op::embedding_bag || (problem.op == Op::prepared_table && flip())) {
      problem.values = flip();
      options.pooling = problem.values || flip() ? Pooling::sum : Pooling::mean;
      options.offsets = flip();
      options.values_gradient = problem.values && problem.op == Op::embedding_bag && flip();
    }
    problem.settle(up_to(20));
    EXPECT_EQ(Problem::parse(problem.key()), problem);
    for (const Direction direction : problem.directions()) {
      for (const DeviceInfo& device : {paper_gpu(75), paper_gpu(90), test_platform().describe(cpu_ordinal)}) {
        const Plan plan = test_platform().catalog(problem.facing(direction), device).guesses().front().plan;
        EXPECT_FALSE(plan.waits()) << problem.key();
        for (const Step& step : plan.steps) EXPECT_LE(step.shared_bytes, device.shared_bytes_per_block);
      }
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

}  // namespace
}  // namespace sparsesmith
