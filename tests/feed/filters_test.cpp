#include <cmath>
#include <map>

#include "tests/feed/reading.hpp"

namespace sparsesmith::feed {
namespace {

/// Only filters 1 and 2 skip anything under these, apart from filter 9 once it has counted 100 positions.
FilterSettings mildest_filters() {
  return {.filtered = false,
          .wld_filtered = false,
          .soft_early_fen_skipping = 1,
          .pc_y = {},
          .ply_y = {1, 1, 1, 1}};
}

/// Gives the positions that pass, in ordinary mode or in a replay. Filter 9 is kept from skipping.
Positions passing(const FilterSettings& settings, const Positions& positions, bool is_replay) {
  const Filters filters(settings);
  FilterMemory memory;
  Random random(1);
  TrainersDraws draws;
  Positions kept;
  for (const Position& position : positions) {
    memory = {memory.last_ply, memory.last_score, 0, 1e9};
    if (!is_replay) filters.sift({&position, 1}, memory, random, best_instructions(false), kept);
    if (is_replay && filters.keeps_in_replay(position, memory, draws)) kept.push_back(position);
  }
  return kept;
}

Position labelled(int ply, int score, int result, const char* placement = "4k3/8/8/8/8/8/P7/4K3") {
  Ply position = ply_from(placement);
  std::tie(position.number, position.score, position.result) = std::tie(ply, score, result);
  return position.decoded();
}

class EachFilter : public testing::TestWithParam<bool> {
 protected:
  double share_kept(const Position& position) const {
    constexpr std::size_t trials = 40'000;
    return static_cast<double>(passing(settings_, Positions(trials, position), GetParam()).size()) / trials;
  }

  FilterSettings settings_ = mildest_filters();
};

TEST_P(EachFilter, SkipsScoresThatAreMissingAndEarlyPlies) {
  settings_.early_fen_skipping = 3;
  const Positions all{labelled(3, 300, 1), labelled(4, 0, -1),    labelled(5, 0, 1), labelled(6, 0, 0),
                      labelled(7, 0, 1),   labelled(8, 32002, 1), labelled(9, 0, 1), labelled(10, -101, 1),
                      labelled(10, 0, 1),  labelled(11, 100, 1),  labelled(12, 0, 1)};
  EXPECT_TRUE(passing(settings_, all, GetParam()) ==
              (Positions{all[3], all[4], all[6], all[7], all[8], all[9], all[10]}));
}

TEST_P(EachFilter, SkipsChecksAndCapturesButNotEnPassant) {
  settings_.filtered = true;
  Positions all, expected;
  for (const Plies& game : random_games(40, 1)) {
    for (Ply ply : game) {
      ply.score = 5;
      all.push_back(ply.decoded());
      const bool takes = ply.move.kind != Move::castling && ply.at(ply.move.to) >= 0;
      if (!takes && !ply.is_in_check()) expected.push_back(all.back());
    }
  }
  EXPECT_TRUE(passing(settings_, all, GetParam()) == expected);
}

TEST_P(EachFilter, SkipsBalancedMaterial) {
  const Positions all{labelled(9, 1, 0, "4kq2/8/8/8/8/8/P7/1NBRK3")};
  settings_.simple_eval_skipping = 208 + 781 + 825 + 1276 - 2538;
  EXPECT_EQ(passing(settings_, all, GetParam()).size(), 1U);
  ++settings_.simple_eval_skipping;
  EXPECT_EQ(passing(settings_, all, GetParam()).size(), 0U);
}

TEST_P(EachFilter, KeepsOneInSoMany) {
  settings_.random_fen_skipping = 3;
  EXPECT_NEAR(share_kept(labelled(9, 1, 0)), 0.25, 0.008);
}

TEST_P(EachFilter, KeepsAResultAsOftenAsTheWinRateModelExpectsIt) {
  settings_.wld_filtered = true;
  // At ply 64 the model's coefficients add up to a = 115.392 and b = 47.392.
  const double win = 1 / (1 + std::exp(15.392 / 47.392)), loss = 1 / (1 + std::exp(215.392 / 47.392));
  EXPECT_NEAR(share_kept(labelled(64, 208, 1)), win, 0.008);
  EXPECT_NEAR(share_kept(labelled(64, 208, 0)), 1 - win - loss, 0.008);
  EXPECT_NEAR(share_kept(labelled(64, 208, -1)), loss, 0.002);
  EXPECT_EQ(share_kept(labelled(64, -30'000, 1)), 0) << "a chance of exactly 1 must skip";
}

TEST_P(EachFilter, RampsUpOverEarlyPlies) {
  settings_.soft_early_fen_skipping = 20;
  settings_.ply_y = FilterSettings().ply_y;
  for (const auto& [ply, share] : std::map<int, double>{{0, 0.1}, {8, 0.2}, {14, 0.5}, {19, 0.875}, {20, 1}})
    EXPECT_NEAR(share_kept(labelled(ply, 1, 0)), share, 0.008) << ply;
}

INSTANTIATE_TEST_SUITE_P(InReplayOrNot, EachFilter, testing::Bool());

TEST(Filters, ABlockLosesThePlaceholdersThatSinglePositionsDo) {
  Random random(3);
  Positions all, kept;
  for (int ply = 0; all.size() < 6000; ply = random.below(9) == 0 ? 0 : ply + 1) {
    constexpr int scores[] = {0, 0, 0, 0, 32002, 100, -101};
    all.push_back(labelled(ply, scores[random.below(std::size(scores))], random.below(9) == 0 ? 0 : 1));
  }
  const Filters filters(mildest_filters());
  FilterMemory memory;
  for (std::span rest(all); !rest.empty();) {
    const auto block = rest.first(std::min(rest.size(), random.below(40)));
    memory = {memory.last_ply, memory.last_score, 0, 1e9};
    filters.sift(block, memory, random, best_instructions(false), kept);
    rest = rest.subspan(block.size());
  }
  EXPECT_TRUE(kept == passing(mildest_filters(), all, true));
}

TEST(Filters, PieceCountsAreSteeredTowardsTheSpline) {
  const Position eight = labelled(30, 1, 0, "4k3/ppp5/8/8/8/8/PPP5/4K3"),
                 twelve = labelled(30, 1, 0, "4k3/ppppp3/8/8/8/8/PPPPP3/4K3"),
                 two = labelled(30, 1, 0, "4k3/8/8/8/8/8/8/4K3");
  FilterSettings settings = mildest_filters();
  settings.pc_y = {-0.2, 0.45, 1, 0.95, 0.75};
  Positions block(block_positions, eight), kept;
  std::fill_n(block.begin(), 24, twelve);
  std::fill_n(block.begin(), 8, two);
  const Filters filters(settings);
  FilterMemory memory;
  Random random(2);
  for (int i = 0; i < 8000; ++i) filters.sift(block, memory, random, best_instructions(false), kept);
  const auto count = [&](const Position& position) {
    return static_cast<double>(std::ranges::count(kept, position));
  };
  // Halfway between two knots, the spline is their mean plus an eighth of the difference of their slopes.
  EXPECT_NEAR(count(twelve) / count(eight), (0.725 + (0.6 - 0.25) / 8) / 0.45, 0.05);
  EXPECT_NEAR(count(eight) / (8000 * 104), 0.025, 0.001) << "the commonest count keeps one in forty";
  EXPECT_EQ(count(two), 0);
}

TEST(Filters, TheReaderKeepsWhatAReplayKeepsInDistribution) {
  const TemporaryFolder folder;
  std::string bytes = encode(Format::binpack, random_games(100, 3));
  for (int doubling = 0; doubling < 8; ++doubling) bytes += bytes;
  StreamSettings settings{.paths = {folder.write("data", bytes)},
                          .filters = FilterSettings{.random_fen_skipping = 1}};
  const auto histogram = [&] {
    std::map<std::pair<char, int>, double> counts;
    for (const Position& position : read_whole(settings)) {
      ++counts[{'c', chess::count(position.board.occupied()) / 4}];
      ++counts[{'p', std::min(position.ply / 8, 9)}];
      ++counts[{'r', position.result}];
    }
    return counts;
  };
  auto ordinary = histogram();
  settings.replay = 1;
  const auto replayed = histogram();
  ASSERT_GT(replayed.at({'r', 0}), 5000);
  for (const auto& [bin, count] : replayed)
    EXPECT_NEAR(ordinary[bin], count, 5 * std::sqrt(2 * count) + 0.03 * count) << bin.first << bin.second;
}

TEST(Filters, TheFirstTurnsOfAllLanesKeepAReplaysSharesOfPieceCounts) {
  const TemporaryFolder folder;
  std::string bytes = encode(Format::binpack, random_games(200, 3));
  for (int doubling = 0; doubling < 9; ++doubling) bytes += bytes;
  StreamSettings settings{.paths = {folder.write("data", bytes)}, .filters = mildest_filters()};
  settings.filters->random_fen_skipping = 2;
  settings.filters->pc_y = {1, 1, 1, 1, 1};
  const auto shares = [&] {
    std::array<double, chess::most_pieces + 1> found{};
    const Positions kept = read_whole(settings);
    for (const Position& position : kept)
      found.at(static_cast<std::size_t>(chess::count(position.board.occupied()))) +=
          1 / static_cast<double>(kept.size());
    return found;
  };
  const auto ordinary = shares();
  settings.replay = 1;
  const auto replayed = shares();
  double distance = 0;
  for (std::size_t i = 0; i < ordinary.size(); ++i) distance += std::abs(ordinary[i] - replayed[i]) / 2;
  // The distance is 0.008 here, and 0.016 if every lane begins with the same memory.
  EXPECT_LT(distance, 0.011);
}

TEST(Filters, NoneRunsWhenTheTrainersSwitchesAreAllOff) {
  const TemporaryFolder folder;
  auto games = random_games(5, 4);
  games[0][0].score = 32002;
  const FilterSettings off{
      .filtered = false, .wld_filtered = false, .soft_early_fen_skipping = 0, .simple_eval_skipping = 9000};
  EXPECT_TRUE(read_whole({.paths = {folder.write("data", encode(Format::binpack, games))},
                          .filters = off,
                          .shuffle = false}) == positions_of(games));
}

TEST(Filters, SettingsThatCannotWorkAreRefused) {
  const TemporaryFolder folder;
  const auto games = random_games(5, 5);
  const auto start = [&](Format format, const FilterSettings& filters) {
    Reader reader({.paths = {folder.write("data", encode(format, games))}, .filters = filters}, 2);
    next_positions(reader, 1);
  };
  EXPECT_COMPLAINT(start(Format::bulletformat, {}), "has no plies or moves");
  EXPECT_COMPLAINT(start(Format::binpack, {.random_fen_skipping = -1}), "random_fen_skipping is -1");
  EXPECT_COMPLAINT(start(Format::binpack, {.ply_y = {0, NAN}}), "ply_y2 is nan");
  EXPECT_COMPLAINT(start(Format::binpack, {.early_fen_skipping = 9000}),
                   "is left for rank 0 after the filters");
}

}  // namespace
}  // namespace sparsesmith::feed
