#include <sys/mman.h>

#include <clocale>
#include <cstdlib>
#include <limits>
#include <locale>

#include "kernels/common/table_problem.hpp"
#include "kernels/nnue/sparse_linear/args.h"
#include "report/formats.hpp"
#include "runtime/spelling.hpp"
#include "tests/api/layer.hpp"
#include "tests/kernels/contract.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/program.hpp"
#include "tests/support/records.hpp"
#include "tuner/compile_pool.hpp"

extern "C" int sum_through_the_c_header(void);

namespace sparsesmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class OnEachDevice : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (GetParam() != cpu_ordinal) {
      REQUIRE_GPU();
    }
  }

  Launcher launcher_ = launcher_without_cache();
};

TEST_P(OnEachDevice, ANegativeIndexEndsItsRowAndRepeatsCount) {
  SmallLayer layer(GetParam());
  launcher_.forward(layer.args);
  launcher_.backward(layer.args);
  layer.expect_right_results();
  layer.args.accumulate = 1;
  launcher_.backward(layer.args);
  EXPECT_EQ(layer.first_column(layer.args.grad_weight, 3)[2], 40);
}

TEST_P(OnEachDevice, BackwardIsPreparedForTheSameProblemBeforeItsGradientsAreSet) {
  SmallLayer layer(GetParam());
  layer.args.bias = layer.args.grad_bias = layer.put(std::vector<float>(SmallLayer::width));
  SparseLinear early = layer.args;
  early.grad_out = early.grad_weight = early.grad_bias = nullptr;
  const std::string problem = launcher_.prepare(layer.args, SPARSESMITH_BACKWARD).problem;
  EXPECT_EQ(launcher_.prepare(early, SPARSESMITH_BACKWARD).problem, problem);
  layer.args.grad_bias = nullptr;
  EXPECT_NE(launcher_.prepare(layer.args, SPARSESMITH_BACKWARD).problem, problem) << "a frozen bias";
}

TEST_P(OnEachDevice, NoRowsNeedNoPointersAndGiveAZeroGradient) {
  SmallLayer layer(GetParam());
  layer.args.rows = 0;
  layer.args.indices = layer.args.grad_out = layer.args.out = nullptr;
  launcher_.forward(layer.args);
  launcher_.backward(layer.args);
  EXPECT_THAT(layer.first_column(layer.args.grad_weight, SmallLayer::inputs), testing::Each(0));
}

TEST_P(OnEachDevice, ABadIndexFailsThatCallOrTheNextAndNamesItself) {
  for (const int bad : {8, std::numeric_limits<int>::max()}) {
    SmallLayer layer(GetParam());
    SparseLinear spoiled = layer.args;
    spoiled.indices = layer.put<int>({1, bad, -1, -1, 2, -1, 9, 9});
    const auto backward_then_forward = [&] {
      launcher_.backward(spoiled);
      layer.first_column(spoiled.grad_weight, 1);
      launcher_.forward(layer.args);
    };
    EXPECT_THAT(backward_then_forward, ThrowsMessage<Exception>(HasSubstr(text(
                                           "feature index {} is out of range: the table has 8 rows", bad))));
    launcher_.check(GetParam());
    launcher_.forward(layer.args);
    launcher_.backward(layer.args);
    layer.expect_right_results();
  }
}

TEST_P(OnEachDevice, EveryFamilyReachesTheLastRowOfAHugeTable) {
  const auto device = test_platform().open_device(GetParam());
  const auto problem =
      problem_of("op=sparse-linear inputs=300000 width=7168 max_active=1 bias=0", 1).as<TableProblem>();
  const std::int64_t row_bytes = problem.width * 4, bytes = problem.inputs * row_bytes;
  ASSERT_GT(problem.inputs * problem.width, std::int64_t{1} << 31);
  if (GetParam() != cpu_ordinal && device->info().memory_bytes < 2 * bytes)
    GTEST_SKIP() << "needs a larger GPU";
  // On the host only the last row's pages are ever touched, since backward accumulates.
  const auto size = static_cast<std::size_t>(bytes);
  const Buffer table = GetParam() != cpu_ordinal
                           ? device->allocate(bytes)
                           : Buffer(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                                    [size](void* mapped) { munmap(mapped, size); });
  const Buffer row = device->allocate(row_bytes), index = device->allocate(4);
  char* last_row = static_cast<char*>(table.get()) + bytes - row_bytes;
  device->fill(index.get(), static_cast<std::uint32_t>(problem.inputs - 1), 1);
  SparseLinearArgs args{};
  args.fault = device->fault();
  args.rows = 1;
  args.accumulate = GetParam() == cpu_ordinal ? 1 : 0;
  args.indices.data = index.get();
  args.weight = args.grad_weight = {table.get(), static_cast<unsigned>(row_bytes)};
  args.out = args.grad_out = {row.get(), static_cast<unsigned>(row_bytes)};

  ActivityLog no_log;
  CompilePool pool(*device, 2, no_log);
  for (const Direction direction : both_directions) {
    for (const Candidate& guess :
         test_platform().catalog(Problem(problem).facing(direction), device->info()).guesses()) {
      const bool forward = direction == Direction::forward;
      void* target = forward ? row.get() : last_row;
      device->fill(forward ? last_row : row.get(), std::bit_cast<std::uint32_t>(3.0F), problem.width);
      device->fill(target, args.accumulate == 1 ? 0 : poison_word, problem.width);
      const Buffer workspace = device->allocate(guess.plan.workspace_bytes(1, true));
      guess.plan.bind(args, workspace.get());
      device->run({{pool.load(guess.plan, {}).executable.get(), args}});
      std::vector<float> result(static_cast<std::size_t>(problem.width));
      device->download(result.data(), target, row_bytes, nullptr);
      EXPECT_EQ(std::ranges::count(result, 3.0F), problem.width) << guess.config.text();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Api, OnEachDevice, testing::Values(cpu_ordinal, 0),
                         [](const auto& device) { return device.param == 0 ? "OnTheGpu" : "OnTheCpu"; });

TEST(Api, TheHeaderIsPlainC) {
  EXPECT_EQ(sum_through_the_c_header(), 5);
}

TEST(Api, EachBadFieldIsNamedAndNothingIsWritten) {
  const Launcher launcher = launcher_without_cache();
  SmallLayer layer(cpu_ordinal);
  alignas(16) float spare[8] = {};
  const std::pair<std::function<void(SparseLinear&)>, const char*> cases[] = {
      {[](SparseLinear& a) { a.struct_size = 0; }, "struct_size is 0"},
      {[](SparseLinear& a) { a.device = -2; }, "device is -2"},
      {[](SparseLinear& a) { a.dtype = 9; }, "dtype is 9"},
      {[](SparseLinear& a) { a.rows = -1; }, "the batch is -1"},
      {[](SparseLinear& a) { a.inputs = 0; }, "inputs is 0"},
      {[](SparseLinear& a) { a.activation = 7; }, "activation is 7"},
      {[](SparseLinear& a) { a.max_activation = std::nanf(""); }, "max_activation is nan"},
      {[](SparseLinear& a) { a.indices = nullptr; }, "indices is NULL"},
      {[](SparseLinear& a) { a.grad_out_stride = 3; }, "grad_out_stride is 3"},
      {[](SparseLinear& a) { a.grad_out = static_cast<const char*>(a.grad_out) + 2; },
       "grad_out is not aligned"},
      {[&](SparseLinear& a) { a.grad_values = spare; }, "gradient of values is not available"},
      {[](SparseLinear& a) { a.activation = SPARSESMITH_RELU; }, "saved is NULL"},
      {[&](SparseLinear& a) { a.activation = SPARSESMITH_RELU, a.saved = spare, a.saved_bytes = 7; },
       "the state takes 8"}};
  for (const auto& [spoil, words] : cases) {
    SparseLinear args = layer.args;
    spoil(args);
    EXPECT_EQ(sparsesmith_sparse_linear_backward(launcher.get(), &args), SPARSESMITH_INVALID_ARGUMENT)
        << words;
    EXPECT_THAT(sparsesmith_last_error(), HasSubstr(words));
  }
  EXPECT_EQ(sparsesmith_sparse_linear_forward(nullptr, &layer.args), SPARSESMITH_INVALID_ARGUMENT);
  EXPECT_EQ(sparsesmith_sparse_linear_forward(launcher.get(), nullptr), SPARSESMITH_INVALID_ARGUMENT);
  EXPECT_THAT(layer.first_column(layer.args.grad_weight, SmallLayer::inputs), testing::Each(-1));
}

TEST(Api, StructsOfOtherReleasesWork) {
  const Launcher launcher = launcher_without_cache();
  SmallLayer layer(cpu_ordinal);
  SparseLinear older = layer.args;
  older.struct_size = offsetof(sparsesmith_sparse_linear_args, grad_values);
  older.grad_values = static_cast<float*>(older.out);  // Past its end, so never seen.
  launcher.backward(older);
  struct {
    sparsesmith_sparse_linear_args known;
    std::int64_t later = 0;
  } newer{layer.args};
  newer.known.struct_size = sizeof newer;
  EXPECT_EQ(sparsesmith_sparse_linear_forward(launcher.get(), &newer.known), SPARSESMITH_OK);
  layer.expect_right_results();
  newer.later = 1;
  EXPECT_EQ(sparsesmith_sparse_linear_forward(launcher.get(), &newer.known), SPARSESMITH_INVALID_ARGUMENT);
}

TEST(Api, AMissingGpuIsExplained) {
  SmallLayer layer(cpu_ordinal);
  layer.args.device = 99;
  EXPECT_EQ(sparsesmith_sparse_linear_forward(launcher_without_cache().get(), &layer.args),
            SPARSESMITH_UNAVAILABLE);
  EXPECT_THAT(sparsesmith_last_error(),
              testing::AnyOf(HasSubstr("install driver"), HasSubstr("nvidia-smi"), HasSubstr("no cuda:99")));
}

using Locale = ProgramTest;

TEST_F(Locale, ADecimalCommaChangesNoSourceKeyOrExport) {
  Store store(db_, Access::write);
  const Problem problem = small_linear(32768).facing(Direction::backward);
  store_winner(store, paper_gpu(90), problem, [](Winner& winner) { winner.timing.time_us = 1234.5; });
  const auto everything = [&] {
    const Candidate guess = test_platform().catalog(problem, paper_gpu(90)).guesses().front();
    const auto results = collect_report(store, {});
    return text("{} {} {} {}", guess.plan.steps[1].kernel.source(), guess.config.text(), problem.key(),
                parse_seconds("1.5s", "it")) +
           json_report(results) + text_report(results) + html_report(results) + csv_report(results) +
           t4_report(results);
  };
  const std::string expected = everything();
  if (run({"localedef", "-i", "de_DE", "-f", "UTF-8", folder_.path("de_DE.UTF-8")}).status != 0)
    GTEST_SKIP() << "needs the locales package";
  setenv("LOCPATH", folder_.path().c_str(), 1);
  const std::locale usual = std::locale::global(std::locale("de_DE.UTF-8"));
  const std::string point = std::localeconv()->decimal_point, actual = everything();
  std::locale::global(usual);
  unsetenv("LOCPATH");
  EXPECT_EQ(point, ",");
  EXPECT_EQ(actual, expected);
}

}  // namespace
}  // namespace sparsesmith
