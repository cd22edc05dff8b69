// scripts/check_threads also runs these under ThreadSanitizer.
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "tests/feed/reading.hpp"

namespace sparsesmith::feed {
namespace {

/// Each position has its chunk's number as its ply, and its place in the chunk as its score.
class Reading : public testing::Test {
 protected:
  static constexpr int chunk_positions = 50;

  std::string write_chunks(int count, int positions = chunk_positions) {
    std::string bytes;
    std::vector<Plies> games(static_cast<std::size_t>(positions), {ply_from("4k3/8/8/8/8/8/P7/4K3")});
    for (const int end = chunks_ + count; chunks_ < end; ++chunks_) {
      for (int place = 0; Plies& game : games)
        std::tie(game[0].number, game[0].score) = std::pair(chunks_, ++place);
      bytes += encode(Format::binpack, games);
    }
    return settings_.paths.emplace_back(folder_.write(std::to_string(chunks_), bytes));
  }

  static std::multiset<std::pair<int, int>> names_of(const Positions& positions) {
    std::multiset<std::pair<int, int>> names;
    for (const Position& position : positions) names.emplace(position.ply, position.score);
    return names;
  }

  Positions first_positions(std::int64_t count, int threads) const {
    Reader reader(settings_, threads);
    return next_positions(reader, count);
  }

  TemporaryFolder folder_;
  StreamSettings settings_;
  int chunks_ = 0;
};

TEST_F(Reading, ASeedFixesTheOrderForAnyNumberOfThreadsAndAnyBatchSize) {
  write_chunks(150);
  write_chunks(20);
  settings_.filters = {.random_fen_skipping = 1, .pc_y = {1}};
  const Positions expected = first_positions(3000, 1);
  for (const int threads : {2, 7}) {
    Reader reader(settings_, threads);
    Positions found;
    while (found.size() < expected.size())
      std::ranges::copy(next_positions(reader, threads == 2 ? 1 : 750), std::back_inserter(found));
    EXPECT_TRUE(found == expected) << threads;
  }
  settings_.seed = 1;
  EXPECT_FALSE(first_positions(3000, 1) == expected);
}

TEST_F(Reading, EachPassHasEveryPositionOnceInANewOrder) {
  write_chunks(30);
  write_chunks(3);
  Reader reader(settings_, 3);
  const Positions first = next_positions(reader, std::int64_t{33} * chunk_positions),
                  second = next_positions(reader, std::ssize(first));
  settings_.shuffle = false;
  const Positions in_order = read_whole(settings_);
  EXPECT_TRUE(
      std::ranges::is_sorted(in_order, {}, [](const Position& p) { return std::pair(p.ply, p.score); }));
  EXPECT_EQ(names_of(first), names_of(in_order));
  EXPECT_EQ(names_of(second), names_of(in_order));
  EXPECT_FALSE(first == second);
}

TEST_F(Reading, ABatchDrawsOnAllChunksAndKeepsNoNeighboursTogether) {
  write_chunks(12, 400);
  write_chunks(4, 400);
  const Positions batch = first_positions(1600, 2);
  std::array<int, 16> from_chunk{};
  int neighbours = 0, early = 0;
  for (std::size_t i = 1; i < batch.size(); ++i) {
    ++from_chunk.at(batch[i].ply);
    early += batch[i].score <= 200;
    neighbours += batch[i].ply == batch[i - 1].ply && std::abs(batch[i].score - batch[i - 1].score) == 1;
  }
  EXPECT_THAT(from_chunk, testing::Each(testing::AllOf(testing::Gt(60), testing::Lt(140))));
  EXPECT_NEAR(early, 800, 80);
  EXPECT_LT(neighbours, 6);
}

TEST_F(Reading, RanksShareOutEveryPositionEvenOfShortFiles) {
  write_chunks(41);
  write_chunks(1);
  write_chunks(3);
  const Positions all = read_whole(settings_);
  for (const int ranks : {2, 3, 4}) {
    Positions joined;
    for (settings_.ranks = ranks, settings_.rank = 0; settings_.rank < ranks; ++settings_.rank) {
      const Positions share = read_whole(settings_);
      EXPECT_NEAR(static_cast<double>(share.size()), static_cast<double>(all.size()) / ranks,
                  chunk_positions + 2);
      joined.insert(joined.end(), share.begin(), share.end());
    }
    EXPECT_EQ(names_of(joined), names_of(all)) << ranks;
  }
  EXPECT_COMPLAINT(read_whole(settings_), "rank is 4 and ranks is 4");
}

TEST_F(Reading, AStateResumesWithTheNextPosition) {
  write_chunks(140);
  write_chunks(2);
  settings_.ranks = 2;
  for (const int variant : {0, 1, 2}) {
    settings_.shuffle = variant != 0;
    if (variant == 2) settings_.filters = {.pc_y = {1}};
    Reader reader(settings_, 2);
    for (const int count : {0, 1, 49, 3500, 3550, 4000}) {
      next_positions(reader, count);
      Reader resumed(settings_, 3);
      resumed.restore(reader.state());
      EXPECT_EQ(resumed.state(), reader.state());
      EXPECT_TRUE(next_positions(resumed, 700) == next_positions(reader, 700)) << variant << ' ' << count;
    }
  }
}

TEST_F(Reading, AStateFollowsMovedFilesAndIsRefusedByAnyOtherStream) {
  const std::string path = write_chunks(9);
  Reader reader(settings_, 1);
  next_positions(reader, 70);
  const std::string state = reader.state();
  const auto resume = [&](const StreamSettings& settings, const std::string& bytes) {
    Reader other(settings, 1);
    other.restore(bytes);
    return next_positions(other, 70);
  };
  EXPECT_TRUE(resume({.paths = {folder_.write("moved", read_file(path))}}, state) ==
              next_positions(reader, 70));
  EXPECT_COMPLAINT(resume({.paths = {path}, .seed = 1}, state), "another seed");
  EXPECT_COMPLAINT(resume({.paths = {path}, .filters = FilterSettings()}, state), "filters");
  EXPECT_COMPLAINT(resume({.paths = {write_chunks(9)}}, state), "other files");
  EXPECT_COMPLAINT(resume({.paths = {path}, .ranks = 2}, state),
                   "rank 0 of 1, and this reader is rank 0 of 2");
  EXPECT_COMPLAINT(resume({.paths = {path}}, state.substr(0, 60)), "damaged");
  EXPECT_COMPLAINT(resume({.paths = {path}}, "text"), "not a reader's state");
}

TEST_F(Reading, AForkedChildGoesOnWhereItsParentStood) {
  write_chunks(200);
  const Positions expected = first_positions(30'000, 1);
  auto reader = std::make_unique<Reader>(settings_, 3);
  next_positions(*reader, 100);
  const auto goes_on = [&] {
    return std::ranges::equal(next_positions(*reader, 29'900), std::span(expected).subspan(100));
  };
  for (const bool child_reads : {false, true}) {
#ifdef __SANITIZE_THREAD__
    // ThreadSanitizer aborts when the child of a threaded process starts a thread, so only other builds try
    // it.
    if (child_reads) continue;
#endif
    const pid_t child = fork();
    if (child == 0) {
      const bool is_right = !child_reads || goes_on();
      reader.reset();
      _exit(is_right ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_TRUE(goes_on());
}

TEST_F(Reading, AReadThatMissesItsDeadlineLosesNothing) {
  write_chunks(100);
  Reader reader(settings_, 2);
  Positions found;
  const auto take = [&](std::span<const Position> run) { std::ranges::copy(run, std::back_inserter(found)); };
  while (!reader.read(20'000, take, std::chrono::steady_clock::now())) ASSERT_TRUE(found.empty());
  EXPECT_TRUE(found == first_positions(20'000, 1));
}

TEST_F(Reading, DamageLateInAFileIsReportedAtEveryLaterRead) {
  const std::string good = read_file(write_chunks(40));
  Reader reader({.paths = {folder_.write("bad", good + "BINQ" + good)}, .shuffle = false}, 4);
  EXPECT_EQ(next_positions(reader, 2000).size(), 2000U);
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_COMPLAINT(next_positions(reader, 1),
                     text("at offset {}: a chunk does not start with BINP", good.size()));
}

}  // namespace
}  // namespace sparsesmith::feed
