#include <array>

#include "tests/api/layer.hpp"

namespace sparsesmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// One sample. SmallLayer's table has the bags {3, 2, 2} and {2}, and a table of two rows has the bag {1}.
class Collections : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (GetParam() != cpu_ordinal) {
      REQUIRE_GPU();
    }
    layer_.emplace(GetParam());
    tables_[0] = {.rows = 8, .width = 4, .features = 2, .weight = const_cast<void*>(layer_->args.weight)};
    tables_[1] = {.rows = 2, .width = 4, .weight = layer_->put(std::vector<float>(8, 50))};
    args_.device = GetParam();
    args_.tables = tables_.data();
    args_.table_count = 2;
    args_.samples = 1;
    args_.entries = 5;
    args_.pooling = SPARSESMITH_SUM;
    args_.indices = layer_->put<int>({3, 2, 2, 2, 1});
    args_.offsets = layer_->put<int>({0, 3, 4, 5});
    args_.out = layer_->put(std::vector<float>(12, -1));
    args_.grad_out = layer_->put(std::vector<float>(12, 1));
    args_.settings = static_cast<sparsesmith_row_settings*>(layer_->put<double>({0.5, 0, 0, 1e-8, 0}));
    args_.step = static_cast<std::int64_t*>(layer_->put<std::int64_t>({0, 0}));
    args_.seed = args_.step + 1;
  }

  void both_passes() {
    std::vector<char> directory(std::size_t{3} * SPARSESMITH_DIRECTORY_BYTES_PER_FEATURE);
    ASSERT_EQ(sparsesmith_collection_directory(tables_.data(), 2, directory.data(), std::ssize(directory)),
              SPARSESMITH_OK);
    args_.directory = layer_->put(directory);
    args_.workspace_bytes = launcher_.prepare(args_, SPARSESMITH_BACKWARD).workspace_bytes;
    args_.workspace = layer_->put(std::vector<char>(static_cast<std::size_t>(args_.workspace_bytes) + 1));
    launcher_.forward(args_);
    launcher_.backward(args_);
  }

  std::optional<SmallLayer> layer_;
  Launcher launcher_ = launcher_without_cache();
  std::array<sparsesmith_collection_table, 2> tables_{};
  EmbeddingCollection args_;
};

TEST_P(Collections, BackwardUpdatesEachTouchedRowOnce) {
  args_.optimizer = SPARSESMITH_ROWS_ROWWISE_ADAGRAD;
  tables_[0].variance = static_cast<float*>(layer_->put(std::vector<float>(8)));
  tables_[1].is_frozen = 1;
  both_passes();
  EXPECT_THAT(layer_->first_column(args_.out, 3), ElementsAre(10, 3, 50));
  EXPECT_THAT(layer_->first_column(tables_[0].weight, 8),
              testing::Pointwise(testing::FloatEq(), std::vector<float>{1, 2, 2.5, 3.5, 5, 6, 7, 8}));
  EXPECT_THAT(layer_->first_column(tables_[0].variance + 2, 1), ElementsAre(9));
  EXPECT_THAT(layer_->first_column(tables_[1].weight, 2), ElementsAre(50, 50));
}

TEST_P(Collections, WithoutAnOptimizerTheGradientsLieEndToEnd) {
  args_.grad_weight = layer_->put(std::vector<float>(40, -1));
  both_passes();
  EXPECT_THAT(layer_->first_column(args_.grad_weight, 10), ElementsAre(0, 0, 3, 1, 0, 0, 0, 0, 0, 1));
}

TEST_P(Collections, AGradientMayLieElsewhereAndHaveAFactorForEachFeature) {
  args_.grad_weight = layer_->put(std::vector<float>(40, -1));
  const void* row = layer_->put(std::vector<float>(12, 2));
  args_.grad_out_rows =
      static_cast<const void* const*>(layer_->put<std::uintptr_t>({reinterpret_cast<std::uintptr_t>(row)}));
  args_.gradient_scales = static_cast<float*>(layer_->put<float>({1, 10, 0.25}));
  both_passes();
  EXPECT_THAT(layer_->first_column(args_.grad_weight, 10), ElementsAre(0, 0, 24, 2, 0, 0, 0, 0, 0, 0.5));
}

TEST_P(Collections, ForwardCopiesTheBatchForALaterBackwardPass) {
  auto* copy = static_cast<int*>(layer_->put(std::vector<int>(9, -1)));
  args_.batch_copy = copy;
  args_.grad_weight = layer_->put(std::vector<float>(40));
  both_passes();
  args_.indices = copy;
  args_.offsets = copy + 5;
  args_.batch_copy = nullptr;
  both_passes();
  EXPECT_THAT(layer_->first_column(args_.grad_weight, 10), ElementsAre(0, 0, 3, 1, 0, 0, 0, 0, 0, 1));
}

TEST_P(Collections, WhatIsMissingIsNamed) {
  char small = 0;
  EXPECT_NE(sparsesmith_collection_directory(tables_.data(), 2, &small, 1), SPARSESMITH_OK);
  EXPECT_THAT(sparsesmith_last_error(), HasSubstr("3 features take 192"));
  args_.optimizer = SPARSESMITH_ROWS_ADAM;
  EXPECT_THAT([&] { both_passes(); }, ThrowsMessage<std::exception>(HasSubstr("a table's moment")));
  args_.optimizer = 9;
  EXPECT_THAT([&] { both_passes(); }, ThrowsMessage<std::exception>(HasSubstr("optimizer is 9")));
}

INSTANTIATE_TEST_SUITE_P(Devices, Collections, testing::Values(cpu_ordinal, 0), [](const auto& device) {
  return device.param == cpu_ordinal ? "OnTheCpu" : "OnTheGpu";
});

}  // namespace
}  // namespace sparsesmith
