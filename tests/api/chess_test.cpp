#include "sparsesmith/chess.h"

#include <gmock/gmock.h>

#include "sparsesmith/sparsesmith.hpp"
#include "tests/support/chess_files.hpp"
#include "tests/support/files.hpp"

namespace sparsesmith {
namespace {

TEST(ChessInterface, ReadsTheColumnsThatAreAskedForAndResumes) {
  const TemporaryFolder folder;
  const auto games = feed::random_games(3, 0);
  const std::vector<feed::Position> expected = feed::positions_of(games);
  const std::string file = folder.write("data", feed::encode(feed::Format::binpack, games));
  const char* path = file.c_str();
  const sparsesmith_reader_options options{.struct_size = sizeof options, .paths = &path, .path_count = 1};
  sparsesmith_reader *first = nullptr, *second = nullptr;
  ASSERT_EQ(sparsesmith_reader_create(&options, &first), SPARSESMITH_OK);
  ASSERT_EQ(sparsesmith_reader_create(&options, &second), SPARSESMITH_OK);

  std::vector<std::int32_t> scores(expected.size());
  sparsesmith_positions room{.struct_size = sizeof room, .capacity = 2, .score = scores.data()};
  std::int64_t count = 0, size = 0;
  const void* state = nullptr;
  EXPECT_EQ(sparsesmith_reader_read(first, &room, -1, &count), SPARSESMITH_OK);
  EXPECT_EQ(sparsesmith_reader_save(first, &state, &size), SPARSESMITH_OK);
  EXPECT_EQ(sparsesmith_reader_load(second, state, size - 1), SPARSESMITH_INVALID_ARGUMENT);
  EXPECT_EQ(sparsesmith_reader_load(second, state, size), SPARSESMITH_OK);
  room = {.struct_size = sizeof room, .capacity = std::ssize(scores) - 2, .score = scores.data() + 2};
  EXPECT_EQ(sparsesmith_reader_read(second, &room, -1, &count), SPARSESMITH_OK);
  EXPECT_TRUE(std::ranges::equal(scores, expected, {}, {}, &feed::Position::score));
  EXPECT_EQ(sparsesmith_reader_read(second, &room, -1, &count), SPARSESMITH_OK);
  EXPECT_EQ(count, 0);
  sparsesmith_reader_destroy(first);
  sparsesmith_reader_destroy(second);
}

TEST(ChessInterface, RefusesWhatIsMissing) {
  sparsesmith_reader* reader = nullptr;
  sparsesmith_reader_options options{.struct_size = sizeof options};
  EXPECT_EQ(sparsesmith_reader_create(&options, &reader), SPARSESMITH_INVALID_ARGUMENT);
  EXPECT_THAT(sparsesmith_last_error(), testing::HasSubstr("no files"));
  options.path_count = 1;
  EXPECT_EQ(sparsesmith_reader_create(&options, &reader), SPARSESMITH_INVALID_ARGUMENT);
  EXPECT_EQ(sparsesmith_reader_create(nullptr, &reader), SPARSESMITH_INVALID_ARGUMENT);
  EXPECT_EQ(reader, nullptr);
  sparsesmith_filters filters{.struct_size = sizeof filters};
  EXPECT_EQ(sparsesmith_default_filters(&filters), SPARSESMITH_OK);
  EXPECT_EQ(filters.soft_early_fen_skipping, 20);
  EXPECT_EQ(filters.pc_y[4], 0.75);
}

}  // namespace
}  // namespace sparsesmith
