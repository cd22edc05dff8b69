// The update and the bucketed layer, through the C interface and on the command line.
#include "db/store.hpp"
#include "tests/api/layer.hpp"
#include "tests/support/program.hpp"

namespace sparsesmith {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::ThrowsMessage;

class TrainingStep : public ProgramTest, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    if (GetParam() != cpu_ordinal) {
      REQUIRE_GPU();
    }
    layer_.emplace(GetParam());
  }

  template <class T>
  T* put(const std::vector<T>& values) {
    return static_cast<T*>(layer_->put(values));
  }

  template <class T>
  std::vector<T> read(const T* from, std::size_t count) const {
    std::vector<T> values(count);
    layer_->device->download(values.data(), from, static_cast<std::int64_t>(count * sizeof(T)), nullptr);
    return values;
  }

  template <class Operation>
  void add_workspace(Operation& args, int direction) {
    args.workspace_bytes = launcher_.prepare(args, direction).workspace_bytes;
    args.workspace = put(std::vector<char>(static_cast<std::size_t>(args.workspace_bytes) + 1));
  }

  std::optional<SmallLayer> layer_;
  Launcher launcher_ = launcher_without_cache();
};

TEST_P(TrainingStep, TheUpdateClipsByTheNormOfAllItsLaunchesOrChangesNothing) {
  std::vector<sparsesmith_update_tensor> tensors(64);
  for (sparsesmith_update_tensor& tensor : tensors) {
    tensor = {.count = 2,
              .weight = put<float>({1, 1}),
              .gradient = put<float>({3, -4}),
              .progress = put<sparsesmith_update_progress>({{}})};
  }
  OptimizerUpdate args;
  args.device = GetParam();
  args.rule = SPARSESMITH_SGD;
  args.tensors = tensors.data();
  args.tensor_count = std::ssize(tensors);
  args.groups = put<sparsesmith_update_group>({{.lr = 0.5, .low = 0, .high = 1.25}});
  args.group_count = 1;
  args.max_grad_norm = put<double>({10});
  args.totals = put<sparsesmith_update_totals>({{}});
  const auto expect_refusal = [&](const char* words) {
    EXPECT_THAT([&] { launcher_.forward(args); }, ThrowsMessage<Exception>(HasSubstr(words)));
  };
  expect_refusal("the workspace has 0 bytes");
  add_workspace(args, SPARSESMITH_FORWARD);
  tensors.back().group = 1;
  expect_refusal("the group of tensor 63 is 1, of 1 groups");
  tensors.back().group = 0;
  args.rule = SPARSESMITH_ADAMW;
  expect_refusal("moment is NULL");
  args.rule = SPARSESMITH_SGD;

  launcher_.forward(args);
  EXPECT_EQ(read(args.totals, 1)[0].norm, 40);
  for (const sparsesmith_update_tensor& tensor : tensors) {
    EXPECT_THAT(read(tensor.weight, 2), ElementsAre(FloatEq(0.625), 1.25));
    EXPECT_EQ(read(tensor.progress, 1)[0].step, 1);
  }
}

TEST_P(TrainingStep, ADeferredRowWaitsUntilABatchNamesItOrAllAreCaughtUp) {
  // Each step halves every weight, and only row 0 has a gradient.
  const sparsesmith_update_tensor table{.count = 6,
                                        .weight = put(std::vector<float>(6, 8)),
                                        .gradient = put<float>({2, 2, 0, 0, 0, 0}),
                                        .progress = put<sparsesmith_update_progress>({{}}),
                                        .row_elements = 2};
  std::int64_t bytes = 0;
  ASSERT_EQ(sparsesmith_history_bytes(3, &bytes), SPARSESMITH_OK);
  void* const history = put(std::vector<char>(static_cast<std::size_t>(bytes)));
  OptimizerUpdate step;
  CatchUp catch_up;
  step.device = catch_up.device = GetParam();
  step.rule = catch_up.rule = SPARSESMITH_SGD;
  step.tensors = catch_up.tables = &table;
  step.histories = catch_up.histories = &history;
  step.tensor_count = step.group_count = catch_up.table_count = catch_up.positions = 1;
  step.groups = put<sparsesmith_update_group>({{.lr = 0.5, .weight_decay = 1}});
  catch_up.max_active = 3;
  catch_up.white_indices = put<int>({2, -1, 1});
  add_workspace(step, SPARSESMITH_FORWARD);
  add_workspace(catch_up, SPARSESMITH_FORWARD);

  launcher_.forward(step);
  launcher_.forward(step);
  EXPECT_THAT(read(table.weight, 6), ElementsAre(0.5, 0.5, 8, 8, 8, 8));
  launcher_.forward(catch_up);
  EXPECT_THAT(read(table.weight, 6), ElementsAre(0.5, 0.5, 8, 8, 2, 2));
  catch_up.all_rows = 1;
  launcher_.forward(catch_up);
  EXPECT_THAT(read(table.weight, 6), ElementsAre(0.5, 0.5, 2, 2, 2, 2));
  const sparsesmith_history_counts counts = read(static_cast<sparsesmith_history_counts*>(history), 1)[0];
  EXPECT_EQ(counts.steps, 2U);
  EXPECT_EQ(counts.visits, 4U);

  step.postpones = 1;
  EXPECT_THAT([&] { launcher_.forward(step); }, ThrowsMessage<Exception>(HasSubstr("needs touched_rows")));
  step.postpones = 0;
  sparsesmith_update_tensor ragged = table;
  ragged.row_elements = 4;
  step.tensors = &ragged;
  EXPECT_THAT([&] { launcher_.forward(step); },
              ThrowsMessage<Exception>(HasSubstr("whole rows of 4 elements")));
  EXPECT_EQ(read(table.progress, 1)[0].step, 2);
}

TEST_P(TrainingStep, AKnownSumOfSquaresStandsInForTheGradientsOnce) {
  const sparsesmith_update_tensor tensor{.count = 2,
                                         .weight = put<float>({1, 1}),
                                         .gradient = put<float>({3, -4}),
                                         .progress = put<sparsesmith_update_progress>({{}})};
  const std::int32_t place = 1;
  OptimizerUpdate args;
  args.device = GetParam();
  args.rule = SPARSESMITH_SGD;
  args.tensors = &tensor;
  args.tensor_count = args.group_count = 1;
  args.groups = put<sparsesmith_update_group>({{.lr = 0.5}});
  args.max_grad_norm = put<double>({100});
  args.totals = put<sparsesmith_update_totals>({{}});
  args.known_squares = put<float>({7, 81});
  args.known_places = &place;
  add_workspace(args, SPARSESMITH_FORWARD);
  for (const float norm : {9.0F, 5.0F}) {
    launcher_.forward(args);
    EXPECT_EQ(read(args.totals, 1)[0].norm, norm);
  }
  EXPECT_THAT(read(args.known_squares, 2), ElementsAre(7, -1));
}

TEST_P(TrainingStep, EachRowTakesItsOwnLayerAndAnEmptyBucketGetsZeros) {
  BucketedLinear args;
  args.device = GetParam();
  args.rows = args.bucket_count = 3;
  args.in_features = 2;
  args.out_features = 1;
  args.input = put<float>({1, 2, 3, 4, 5, 6});
  args.buckets = put<int>({2, 0, 2});
  args.weight = put<float>({1, 0, 9, 9, 0, 1});
  float *out = put<float>({7, 7, 7}), *gradient = put(std::vector<float>(6, 7));
  args.out = out;
  args.grad_out = put<float>({1, 10, 100});
  args.grad_weight = gradient;
  add_workspace(args, SPARSESMITH_FORWARD);
  launcher_.forward(args);
  add_workspace(args, SPARSESMITH_BACKWARD);
  launcher_.backward(args);
  EXPECT_THAT(read(out, 3), ElementsAre(2, 3, 6));
  EXPECT_THAT(read(gradient, 6), ElementsAre(30, 40, 0, 0, 501, 602));
}

TEST_P(TrainingStep, EachOperationIsTunedStoredAndReported) {
  for (const Words& problem : {Words{"--rule", "Ranger", "--clip", "--lookahead", "--stable-decay"},
                               Words{"--op", "deferred-rows", "--rule", "ranger", "--width", "40"},
                               Words{"--buckets", "8", "--in-features", "64", "--out-features", "16"}}) {
    const Words flags = problem + Words{"--batch", "100", "--device", device_label(GetParam())};
    const Outcome tuned = sparsesmith(Words{"tune", "--budget", "3s"} + flags);
    ASSERT_EQ(tuned.status, 0) << tuned.err;
    EXPECT_EQ(sparsesmith(Words{"verify"} + flags).status, 0);
  }
  EXPECT_EQ(Store(db_, Access::read).winners().size(), 4U);
  for (const char* format : {"text", "md", "csv", "html", "json", "t4"}) {
    EXPECT_THAT(sparsesmith({"report", "--format", format, "--op", "update"}).out,
                HasSubstr(GetParam() == cpu_ordinal ? "cpu_pieces" : "streamed_update"))
        << format;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, TrainingStep, testing::Values(cpu_ordinal));
INSTANTIATE_TEST_SUITE_P(Gpu, TrainingStep, testing::Values(0));

}  // namespace
}  // namespace sparsesmith
