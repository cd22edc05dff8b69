#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "samples/sample_file.hpp"
#include "tests/support/files.hpp"
#include "workload/presets.hpp"
#include "workload/sample.hpp"

namespace sparsesmith {
namespace {

/// The figures by which a profile is compared with real data.
struct Skew {
  double mean_length = 0;
  double length_deviation = 0;
  std::int64_t longest = 0;
  std::vector<std::int64_t> hits;  ///< How often each feature in use is named, the hottest first.

  explicit Skew(const IndexRows& rows);
  double share_of_top(std::size_t features) const;
};

Skew::Skew(const IndexRows& rows) {
  double squares = 0;
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    const std::int64_t length = std::ssize(rows.row(r));
    longest = std::max(longest, length);
    squares += static_cast<double>(length * length);
  }
  const auto count = static_cast<double>(std::max<std::int64_t>(1, rows.rows()));
  mean_length = static_cast<double>(rows.entries().size()) / count;
  length_deviation = std::sqrt(std::max(0.0, squares / count - mean_length * mean_length));
  std::unordered_map<std::int32_t, std::int64_t> counts;
  for (const std::int32_t feature : rows.entries()) ++counts[feature];
  for (const auto& [feature, feature_hits] : counts) hits.push_back(feature_hits);
  std::ranges::sort(hits, std::greater{});
}

double Skew::share_of_top(std::size_t features) const {
  const auto end = hits.begin() + static_cast<std::ptrdiff_t>(std::min(features, hits.size()));
  return std::accumulate(hits.begin(), end, 0.0) /
         std::max(1.0, std::accumulate(hits.begin(), hits.end(), 0.0));
}

struct Figures {
  const char* preset;
  const char* file;
  double mean, deviation, longest, touched, hottest, shares[4];

  void expect_in(const IndexRows& rows) const {
    const Skew skew(rows);
    EXPECT_NEAR(skew.mean_length, mean, 0.02 * mean);
    EXPECT_NEAR(skew.length_deviation, deviation, 0.04 * deviation);
    EXPECT_NEAR(static_cast<double>(skew.longest), longest, 1);
    EXPECT_NEAR(static_cast<double>(skew.hits.size()), touched, 0.05 * touched);
    EXPECT_NEAR(static_cast<double>(skew.hits[0]), hottest, 0.05 * hottest);
    for (int i = 0; i < 4; ++i)
      EXPECT_NEAR(skew.share_of_top(std::size_t{64} << (2 * i)), shares[i], 0.015) << i;
  }
};

const Figures stockfish[] = {
    {"threats-1024", "data/threats.npz", 52.0, 25.6, 112, 37754, 12293, {0.21, 0.43, 0.68, 0.86}},
    {"halfka-1024", "data/halfka.npz", 19.8, 7.1, 32, 12318, 12293, {0.36, 0.61, 0.83, 0.96}}};

TEST(Generator, HasTheSkewOfStockfishBatches) {
  for (const Figures& figures : stockfish) {
    SCOPED_TRACE(figures.preset);
    const Preset& preset = find_preset(figures.preset);
    figures.expect_in(generate_rows(preset.profile, preset.inputs, preset.index_rows, 1, 0));
  }
}

TEST(Generator, ThoseFiguresAreTheRealBatches) {
  for (const Figures& figures : stockfish) {
    REQUIRE_TEST_DATA(path, figures.file);
    const IndexSample sample = read_sample(path);
    EXPECT_EQ(sample.inputs, find_preset(figures.preset).inputs);
    EXPECT_EQ(sample.max_active, find_preset(figures.preset).max_active);
    figures.expect_in(sample.rows.cut(0, 32768));
  }
}

TEST(Generator, TheEmbeddingPresetsFollowZipfsLaw) {
  for (const auto& [name, distinct] : {std::pair("recsys-128", 288'000.0), {"text-768", 9'500.0}}) {
    const Preset& preset = find_preset(name);
    const IndexRows rows = generate_rows(preset.profile, preset.inputs, preset.index_rows, 1, 0);
    EXPECT_EQ(std::ssize(rows.entries()), preset.index_rows * preset.max_active);
    EXPECT_NEAR(static_cast<double>(Skew(rows).hits.size()), distinct, 0.03 * distinct) << name;
  }
}

TEST(Generator, FitsAnyShapeAndFollowsItsSeed) {
  for (const std::int64_t max_active : {0, 1, 2, 31, 49, 128, 1000}) {
    for (const std::int64_t inputs : {1, 7, 100000}) {
      const IndexRows rows = generate_rows(profile_for(max_active), inputs, 51, 3, 0);
      EXPECT_EQ(rows.rows(), 51);
      EXPECT_EQ(rows.entries().empty(), max_active == 0);
      EXPECT_NO_THROW(require_rows_fit(rows, inputs, max_active));
      EXPECT_EQ(rows, generate_rows(profile_for(max_active), inputs, 51, 3, 0));
    }
  }
  const IndexRows uniform = generate_rows(uniform_profile(48), 40960, 2, 1, 0);
  EXPECT_EQ(uniform.row(1).size(), 48U);
  EXPECT_TRUE(std::ranges::is_sorted(uniform.row(1)));
  EXPECT_NE(uniform, generate_rows(uniform_profile(48), 40960, 2, 1, 1));
}

}  // namespace
}  // namespace sparsesmith
