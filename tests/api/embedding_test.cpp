#include "db/store.hpp"
#include "tests/api/layer.hpp"
#include "tests/support/program.hpp"

namespace sparsesmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// SmallLayer's table, whose row i is all i + 1, with the bags {3, 2, 2}, {} and {7}.
class Embeddings : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (GetParam() != cpu_ordinal) {
      REQUIRE_GPU();
    }
    layer_.emplace(GetParam());
    bags_.device = GetParam();
    bags_.rows = 3;
    bags_.entries = 4;
    bags_.inputs = SmallLayer::inputs;
    bags_.width = SmallLayer::width;
    bags_.pooling = SPARSESMITH_SUM;
    bags_.indices = layer_->put<int>({3, 2, 2, 7});
    bags_.offsets = layer_->put<int>({0, 3, 3});
    bags_.weight = layer_->args.weight;
    bags_.out = filled(3, -1);
    bags_.grad_out = filled(3, 1);
    bags_.grad_weight = layer_->args.grad_weight;
  }

  void* filled(std::size_t rows, float value) {
    return layer_->put(std::vector(rows * SmallLayer::width, value));
  }

  template <class Operation>
  void both_passes(Operation args) {
    args.workspace_bytes = std::max(launcher_.prepare(args, SPARSESMITH_FORWARD).workspace_bytes,
                                    launcher_.prepare(args, SPARSESMITH_BACKWARD).workspace_bytes);
    const Buffer workspace = layer_->device->allocate(args.workspace_bytes);
    args.workspace = workspace.get();
    launcher_.forward(args);
    launcher_.backward(args);
    layer_->device->synchronise();
  }

  std::vector<float> look_up(const ServingTable& table) {
    Embedding args = bags_;
    args.weight = nullptr;
    args.out = filled(3, -1);
    table.lookup(args);
    return layer_->first_column(args.out, 3);
  }

  std::optional<SmallLayer> layer_;
  Launcher launcher_ = launcher_without_cache();
  Embedding bags_;
};

TEST_P(Embeddings, BagsGiveADenseOrASparseGradient) {
  both_passes(bags_);
  EXPECT_THAT(layer_->first_column(bags_.out, 3), ElementsAre(10, 0, 8));
  EXPECT_THAT(layer_->first_column(bags_.grad_weight, 8), ElementsAre(0, 0, 2, 1, 0, 0, 0, 1));

  bags_.gradient = SPARSESMITH_SPARSE_GRADIENT;
  bags_.grad_rows = static_cast<std::int64_t*>(layer_->put(std::vector<std::int64_t>(5, -1)));
  bags_.grad_row_count = bags_.grad_rows + 4;
  both_passes(bags_);
  std::vector<std::int64_t> rows_and_count(5);
  layer_->device->download(rows_and_count.data(), bags_.grad_rows, 5 * sizeof(std::int64_t), nullptr);
  EXPECT_THAT(rows_and_count, ElementsAre(2, 3, 7, -1, 3));
  EXPECT_THAT(layer_->first_column(bags_.grad_weight, 3), ElementsAre(2, 1, 1));
}

TEST_P(Embeddings, ALinearLayerFollowsTheLookup) {
  EmbeddingLinear args;
  args.device = GetParam();
  args.rows = 3;
  args.inputs = SmallLayer::inputs;
  args.width = args.outputs = SmallLayer::width;
  args.indices = layer_->put<int>({2, -1, 2});
  args.weight = bags_.weight;
  args.dense_weight = filled(4, 2);
  args.dense_bias = filled(1, 100);
  args.out = bags_.out;
  args.grad_out = bags_.grad_out;
  args.grad_weight = bags_.grad_weight;
  args.grad_dense_weight = filled(4, -1);
  args.grad_dense_bias = filled(1, -1);
  both_passes(args);
  EXPECT_THAT(layer_->first_column(args.out, 3), ElementsAre(124, 100, 124));
  EXPECT_THAT(layer_->first_column(args.grad_weight, 8), ElementsAre(0, 0, 16, 0, 0, 0, 0, 0));
  EXPECT_THAT(layer_->first_column(args.grad_dense_weight, 4), testing::Each(6));
  EXPECT_THAT(layer_->first_column(args.grad_dense_bias, 1), ElementsAre(3));
}

TEST_P(Embeddings, BadArgumentsAreRefusedByName) {
  const auto expect_refused = [&](const char* words, auto spoil) {
    Embedding args = bags_;
    spoil(args);
    EXPECT_THAT([&] { launcher_.forward(args); }, ThrowsMessage<Exception>(HasSubstr(words)));
  };
  expect_refused("accumulate", [](Embedding& args) { args.accumulate = 1; });
  expect_refused("deterministic", [](Embedding& args) { args.deterministic = 1; });
  expect_refused("pooling", [](Embedding& args) { args.pooling = 3; });
  expect_refused("gradient", [](Embedding& args) { args.gradient = -1; });
  expect_refused("indices is NULL", [](Embedding& args) { args.indices = nullptr; });
  expect_refused("of one length", [](Embedding& args) { args.offsets = nullptr; });
  expect_refused("padding_idx", [](Embedding& args) { args.has_padding_idx = args.padding_idx = 8; });
}

TEST_P(Embeddings, APreparedTableIsACopyInAnyLayout) {
  for (int layout = SPARSESMITH_TUNED_LAYOUT; layout <= SPARSESMITH_COLUMN_MAJOR; ++layout) {
    Embedding sample = bags_;
    SmallLayer source(GetParam());
    sample.weight = source.args.weight;
    const auto table = ServingTable::prepared(launcher_, sample, layout, SPARSESMITH_BY_FREQUENCY);
    source.device->fill(const_cast<void*>(sample.weight), 0, SmallLayer::inputs * SmallLayer::width);
    EXPECT_THAT(look_up(table), ElementsAre(10, 0, 8)) << table.choice().config;
    EXPECT_THAT([&] { table.rerank(); }, ThrowsMessage<Exception>(HasSubstr("only a tiered table")));
  }
}

TEST_P(Embeddings, ATieredTableKeepsToItsBudgetAndFollowsTheTraffic) {
  std::vector<float> host(SmallLayer::inputs * SmallLayer::width);
  layer_->device->download(host.data(), bags_.weight, std::ssize(host) * 4, nullptr);
  Embedding sample = bags_;
  sample.weight = host.data();
  sample.indices = layer_->put<int>({5, 5, 5, 5});
  constexpr std::int64_t one_row = 4 * (SmallLayer::inputs + SmallLayer::width);
  const auto table = ServingTable::tiered(launcher_, sample, one_row + 15);
  EXPECT_EQ(table.statistics().device_bytes, one_row);
  for (const int hits : {0, 2}) {
    EXPECT_THAT(look_up(table), ElementsAre(10, 0, 8));
    EXPECT_EQ(table.statistics().lookups, 4);
    EXPECT_EQ(table.statistics().hits, hits);
    table.rerank();
  }
  bags_.width = 2;
  EXPECT_THAT([&] { look_up(table); }, ThrowsMessage<Exception>(HasSubstr("this one is 8 x 4")));
}

TEST_P(Embeddings, ATableInAFileIsReadOnceForEachRowThatFitsNoBudget) {
  const std::string header = "seven b";
  std::string content = header + std::string(std::size_t{SmallLayer::inputs} * SmallLayer::width * 4, ' ');
  layer_->device->download(&content[header.size()], bags_.weight, std::ssize(content) - std::ssize(header),
                           nullptr);
  const TemporaryFolder folder;
  const std::string path = folder.write("rows", content);
  const auto table = ServingTable::from_file(launcher_, bags_, path.c_str(), std::ssize(header), 0, 0);
  table.prefetch(bags_);
  EXPECT_THAT(look_up(table), ElementsAre(10, 0, 8));
  EXPECT_EQ(table.statistics().lookups, 4);
  EXPECT_EQ(table.statistics().disk_reads, 3);
  EXPECT_THAT([&] { ServingTable::from_file(launcher_, bags_, path.c_str(), 8, 0, 0); },
              ThrowsMessage<Exception>(HasSubstr("too few for 8 rows")));
}

INSTANTIATE_TEST_SUITE_P(Devices, Embeddings, testing::Values(cpu_ordinal, 0), [](const auto& device) {
  return device.param == cpu_ordinal ? "OnTheCpu" : "OnTheGpu";
});

class EmbeddingCommands : public ProgramTest {
 protected:
  void tune_every_operation(const std::string& device) {
    const Words shape{"--inputs", "500", "--width", "24", "--batch", "128", "--device", device};
    for (const Words& options :
         std::vector<Words>{{"--op", "embedding", "--dtype", "bfloat16", "--gradient", "sparse"},
                            {"--op", "embedding-bag", "--max-active", "5", "--offsets", "--values-gradient"},
                            {"--op", "embedding-linear", "--outputs", "8"},
                            {"--op", "prepared-table", "--max-active", "8", "--pooling", "mean"}}) {
      for (const Words& command : {Words{"tune", "--budget", "2s"}, Words{"verify"}, Words{"bench"}}) {
        const Outcome outcome = sparsesmith(command + shape + options);
        ASSERT_EQ(outcome.status, 0) << command[0] << " " << options[1] << outcome.err;
        EXPECT_THAT(outcome.out, HasSubstr(options[1]));
      }
      EXPECT_THAT(sparsesmith(Words{"tune"} + shape + options).out, HasSubstr("Already tuned"));
    }
    for (const char* format : {"text", "json", "csv", "md", "html"})
      EXPECT_THAT(sparsesmith({"report", "--format", format}).out, HasSubstr("prepared-table")) << format;
    const std::string exported = folder_.path("winners.db"), other = folder_.path("other.db");
    ASSERT_EQ(sparsesmith({"db", "export", exported}).status, 0);
    ASSERT_EQ(sparsesmith({"db", "import", exported, "--db", other}).status, 0);
    EXPECT_EQ(Store(other, Access::read).winners().size(), 7U) << "a prepared table has no backward pass";
  }
};

TEST_F(EmbeddingCommands, TuneVerifyReportAndExportEveryOperation) {
  tune_every_operation("cpu");
}

TEST_F(EmbeddingCommands, OnTheGpuTuneVerifyReportAndExportEveryOperation) {
  REQUIRE_GPU();
  tune_every_operation("cuda");
}

TEST_F(EmbeddingCommands, OptionsThatDoNotFitTheOperationAreRefused) {
  for (const auto& [words, options] : std::vector<std::pair<const char*, Words>>{
           {"double-transformer has no --offsets", {"--preset", "halfka-128", "--offsets"}},
           {"offsets need a pooling", {"--preset", "text-768", "--offsets"}},
           {"embedding has no --deterministic", {"--preset", "text-768", "--deterministic"}},
           {"need the pooling 'sum'", {"--preset", "recsys-128", "--pooling", "mean", "--values"}},
           {"max", {"--preset", "recsys-128", "--pooling", "max"}}}) {
    const Outcome outcome = sparsesmith(Words{"tune", "--device", "cpu"} + options);
    EXPECT_EQ(outcome.status, 2) << words;
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
}

}  // namespace
}  // namespace sparsesmith
