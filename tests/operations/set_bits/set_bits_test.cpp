#include <gmock/gmock.h>

#include "api/call_builder.hpp"
#include "cpu/cpu_device.hpp"
#include "db/store.hpp"
#include "tests/operations/set_bits/args.h"
#include "tests/operations/set_bits/problem.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/numpy.hpp"
#include "tests/support/program.hpp"
#include "tests/support/records.hpp"
#include "tuner/fixture.hpp"
#include "workload/sample.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;

/// Verifies the default plan with a last step that flips the lowest bit of one byte of an output.
std::string verdict_on_flipping(int position_bytes, Field<Tensor> output, std::int64_t byte) {
  const Problem problem = problem_of(text("op=set-bits position_bytes={}", position_bytes), 5);
  CpuDevice device;
  Plan plan = test_platform().catalog(problem, device.info()).guesses().front().plan;
  plan.steps.push_back(
      {.blocks = {1}, .host = [&](const Args& args, std::int64_t) { output.in(args).row(0)[byte] ^= 1; }});
  Fixture fixture(device, problem, {problem.op->generate_records(5, 1)}, {.row_gap = 2});
  const Loaded loaded{plan, {}, device.load(plan, {})};
  return fixture.verify(&loaded, nullptr);
}

TEST(ExactOutputs, OneWrongBitIsFoundInAnySizeOfInteger) {
  constexpr auto positions = ARGS_FIELD(SetBitsArgs, positions), counts = ARGS_FIELD(SetBitsArgs, counts);
  for (const int bytes : {2, 4, 8}) {
    const std::int64_t last = 47LL * bytes;
    EXPECT_THAT(verdict_on_flipping(bytes, positions, last), HasSubstr("[0, 47] is -2 but should be -1"));
    EXPECT_THAT(verdict_on_flipping(bytes, positions, last + bytes - 1), HasSubstr("but should be -1"));
    EXPECT_THAT(verdict_on_flipping(bytes, positions, last + 2LL * bytes - 1),
                HasSubstr("outside positions"));
  }
  EXPECT_THAT(verdict_on_flipping(4, counts, 3), HasSubstr("counts has 1 wrong element(s); [1, 0]"));
  for (const int byte : {-1, 1, 2, 15})
    EXPECT_THAT(verdict_on_flipping(4, counts, byte), HasSubstr("outside counts"));
}

class SetBits : public ProgramTest {
 protected:
  Outcome command(const Words& arguments) const {
    return run(Words{built("tests/sparsesmith_with_test_operations")} + arguments, {});
  }

  Outcome tune_on(const std::string& sample, const char* device = "cpu") const {
    return command({"tune", "--op", "set-bits", "--position-bytes", "4", "--device", device, "--sample",
                    folder_.write("masks.npy", sample)});
  }

  /// The sample is the cache's, and the winner was tuned on it.
  void expect_tuned_on(const std::vector<std::uint8_t>& masks) const {
    const Store store(db_, Access::read);
    const auto tuned = store.winners().at(0).run;
    EXPECT_TRUE(tuned.real_sample);
    EXPECT_EQ(unpack_rows(store.sample_of(tuned.device, tuned.problem)),
              tuned.problem.op->declared.records.value().rows_of(masks));
    for (const char* format : {"text", "csv", "json", "html"})
      EXPECT_THAT(command({"report", "--format", format}).out, HasSubstr("mask_walk")) << format;
  }

  std::vector<std::uint8_t> masks_{5, 0, 0, 0, 0, 128, 0, 0, 255, 0, 0, 0};
  std::string sample_ = npy_bytes({masks_.begin(), masks_.end()}, "(2, 6)", "|u1");
};

TEST_F(SetBits, IsTunedOnAFileOfRecordsOnTheCpu) {
  ASSERT_EQ(tune_on(sample_).status, 0);
  expect_tuned_on(masks_);
  EXPECT_THAT(tune_on(npy_bytes({1, 1, 1}, "(1, 3)", "|u1")).err, HasSubstr("uint8 of shape (records, 6)"));
  EXPECT_THAT(tune_on(npy_bytes({1, 1, 1, 1, 1, 1}, "(1, 6)")).err, HasSubstr("no .npy of bytes"));
  EXPECT_THAT(tune_on(npy_bytes({0, 0, 0, 0, 0, 0}, "(1, 6)", "|u1")).err,
              HasSubstr("record 0 of the sample: the mask is empty"));
}

TEST_F(SetBits, IsTunedOnAFileOfRecordsOnTheGpu) {
  REQUIRE_GPU();
  ASSERT_EQ(tune_on(sample_, "cuda").status, 0);
  expect_tuned_on(masks_);
}

TEST_F(SetBits, ALaunchFromAStructWithoutFloatsLeavesItsRecordsForATune) {
  const struct {
    std::int32_t device = SPARSESMITH_CPU;
    void *stream = nullptr, *workspace = nullptr;
    std::int64_t workspace_bytes = 0;
  } given;
  using Builder = CallBuilder<SetBitsProblem, SetBitsArgs>;
  EXPECT_COMPLAINT(Builder(given, set_bits_operation(), Direction::backward, Purpose::prepare),
                   "only SPARSESMITH_FORWARD");
  Builder builder(given, set_bits_operation(), Direction::forward, Purpose::launch);
  builder.problem.position_bytes = 4;
  builder.validate(2);
  std::vector<std::int32_t> positions(96);
  std::vector<std::uint8_t> counts(2);
  builder.add_array(builder.args.masks, "masks", masks_.data(), 1, true);
  builder.add_rows(builder.args.positions, "positions", positions.data(), 4, 48, 0, true);
  builder.add_rows(builder.args.counts, "counts", counts.data(), 1, 1, 0, true);
  Settings settings;
  settings.db_path = db_;
  settings.log_level = LogLevel::error;
  Runtime(settings, test_platform()).launch(builder.finish());
  EXPECT_THAT(counts, testing::ElementsAre(3, 8));
  EXPECT_THAT(std::vector(positions.begin(), positions.begin() + 4), testing::ElementsAre(0, 2, 47, -1));
  ASSERT_EQ(command({"tune", "--device", "cpu"}).status, 0);
  expect_tuned_on(masks_);
}

}  // namespace
}  // namespace sparsesmith
