#include <sys/stat.h>

#include <set>

#include "tests/feed/reading.hpp"
#include "tests/support/numpy.hpp"

namespace sparsesmith::feed {
namespace {

class Formats : public testing::TestWithParam<Format> {
 protected:
  TemporaryFolder folder_;
};

/// Gives the positions, or the refusal's message.
std::pair<Positions, std::string> outcome_of(const std::string& path) {
  try {
    return {read_in_order(path), ""};
  } catch (const Error& error) {
    return {{}, error.what()};
  }
}

TEST_P(Formats, EveryPositionComesBackWhateverTheFilesName) {
  const auto games = random_games(60, 1);
  for (const char* name : {"a.binpack", "a.bin", "a.data", "A.VF", "with space é"})
    EXPECT_TRUE(read_in_order(folder_.write(name, encode(GetParam(), games))) ==
                positions_in(GetParam(), games));
}

TEST_P(Formats, AFileOfOnePositionIsToldFromTheOthers) {
  for (Plies game : random_games(40, 2)) {
    game = {game.back()};
    EXPECT_TRUE(read_in_order(folder_.write("one", encode(GetParam(), {game}))) ==
                positions_in(GetParam(), {game}));
  }
}

TEST_P(Formats, AFileOfSeveralPiecesLosesNothingAtTheirEdges) {
  const auto games = random_games(12, 3);
  const std::string part = encode(GetParam(), games);
  const Positions once = positions_in(GetParam(), games);
  std::string bytes;
  Positions expected;
  for (; std::ssize(bytes) < 2 * usual_piece_bytes + 1; bytes += part)
    expected.insert(expected.end(), once.begin(), once.end());
  EXPECT_TRUE(read_in_order(folder_.write("long", bytes)) == expected);
}

TEST_P(Formats, ACutIsNamedUnlessItFallsBetweenRecords) {
  const auto games = random_games(3, 4);
  const std::string bytes = encode(GetParam(), {games[0]}) + encode(GetParam(), {games[1], games[2]});
  const Positions all = positions_in(GetParam(), games);
  int refused = 0;
  for (std::size_t size = 0; size < bytes.size(); size += 1 + size / 64) {
    const std::string path = folder_.write("cut", bytes.substr(0, size));
    const auto [positions, message] = outcome_of(path);
    if (!message.empty()) {
      EXPECT_THAT(message, testing::StartsWith(path + ", at offset "));
      ++refused;
      continue;
    }
    const bool has_records = GetParam() == Format::bin || GetParam() == Format::bulletformat;
    EXPECT_TRUE(has_records
                    ? size == positions.size() * bytes.size() / all.size()
                    : positions.size() == games[0].size() || positions.size() == all.size() - games[2].size())
        << size;
    EXPECT_TRUE(std::equal(positions.begin(), positions.end(), all.begin())) << size;
  }
  EXPECT_GT(refused, 50);
}

TEST_P(Formats, DamageGivesAnOffsetOrSoundBoards) {
  const std::string bytes = encode(GetParam(), random_games(4, 5));
  Random random(6);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = bytes;
    const std::size_t start = random.below(bytes.size()),
                      end = std::min(bytes.size(), start + 1 + random.below(40));
    for (std::size_t i = start; i < end; ++i)
      damaged[i] = static_cast<char>(trial % 3 == 0 ? 0 : random.next());
    const std::string path = folder_.write("damaged", damaged);
    const auto [positions, message] = outcome_of(path);
    EXPECT_TRUE(std::ranges::all_of(positions, [](const Position& p) { return p.board.is_sound(); }));
    if (message.empty()) continue;
    EXPECT_THAT(message, testing::StartsWith(path + ", at offset "));
    ++refused;
  }
  EXPECT_GT(refused, 150);
}

TEST_P(Formats, ZerosThatAFullDiskLeftAreNamedAtTheirStart) {
  const std::string bytes = encode(GetParam(), random_games(4, 7));
  const std::string path = folder_.write("zeros", bytes + std::string(32 * 40 * 9, '\0'));
  EXPECT_COMPLAINT(read_in_order(path), text("{}, at offset {}: ", path, bytes.size()));
}

INSTANTIATE_TEST_SUITE_P(Feed, Formats, testing::ValuesIn(all_formats));

/// A chunk's content, followed by the slack that a decoder may read.
std::string chunk_of(const std::vector<Plies>& games) {
  return encode(Format::binpack, games).substr(8) + std::string(decoding_slack, '\xff');
}

struct Decoded {
  std::vector<Positions> positions;
  std::vector<std::vector<std::size_t>> block_sizes;
  std::string damage;
};

Decoded decode_together(const std::vector<std::string>& chunks, Instructions instructions) {
  Decoded found{std::vector<Positions>(chunks.size()), std::vector<std::vector<std::size_t>>(chunks.size())};
  std::vector<Source> sources;
  sources.reserve(chunks.size());
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    sources.push_back(
        {Format::binpack,
         {reinterpret_cast<const unsigned char*>(chunks[i].data()), chunks[i].size() - decoding_slack},
         [&, i](std::span<Position> block) {
           std::ranges::copy(block, std::back_inserter(found.positions[i]));
           found.block_sizes[i].push_back(block.size());
         }});
  }
  try {
    decode(sources, instructions);
  } catch (const Damage& damage) {
    return {.damage = text("{} {} {}", damage.source - sources.data(), damage.offset, damage.what())};
  }
  return found;
}

TEST(Binpack, EverySetOfInstructionsDecodesInterleavedChunksAlike) {
  std::vector<Positions> expected;
  std::vector<std::string> chunks;
  std::set<Move::Kind> kinds;
  for (const int count : {90, 1, 40, 70, 5, 2, 9, 3, 30, 4, 6}) {
    const std::vector<Plies> games = random_games(count, chunks.size());
    chunks.push_back(chunk_of(games));
    expected.push_back(positions_of(games));
    for (const Plies& game : games) {
      for (const Ply& ply : game) kinds.insert(ply.move.kind);
    }
  }
  ASSERT_EQ(kinds.size(), 4U);
  const Decoded plain = decode_together(chunks, Instructions::baseline);
  for (auto set = Instructions::baseline; set <= best_instructions(false);
       set = static_cast<Instructions>(static_cast<int>(set) + 1)) {
    const Decoded found = decode_together(chunks, set);
    EXPECT_TRUE(found.positions == expected) << static_cast<int>(set);
    // The filters' draws start again with each block.
    EXPECT_EQ(found.block_sizes, plain.block_sizes);
  }
}

TEST(Binpack, EverySetOfInstructionsMakesTheSameOfADamagedChunk) {
  const std::string whole = chunk_of(random_games(3, 1)), other = chunk_of(random_games(1, 2));
  Random random(3);
  int refused = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::vector chunks{other, other, whole};
    char& byte = chunks.back()[random.below(whole.size() - decoding_slack)];
    byte = static_cast<char>(byte ^ 1 << random.below(8));
    const Decoded plain = decode_together(chunks, Instructions::baseline),
                  found = decode_together(chunks, best_instructions(false));
    ASSERT_EQ(found.damage, plain.damage) << trial;
    ASSERT_TRUE(found.positions == plain.positions) << trial;
    refused += !plain.damage.empty();
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(100), testing::Lt(1400)));
}

TEST(Binpack, CastlingWithoutARookInTheCornerIsRefused) {
  Ply first = ply_from("4k3/8/8/8/8/8/8/4K1R1", 1);
  first.castling_rooks = {6};
  first.move = {Move::plain, 60, 59};
  Ply second = first.next();
  second.move = {Move::castling, 4, 6};
  Ply third = second.next();
  third.move = {Move::plain, 59, 60};
  const TemporaryFolder folder;
  EXPECT_COMPLAINT(read_in_order(folder.write("960", encode(Format::binpack, {{first, second, third}}))),
                   "cannot be played");
}

TEST(Viriformat, CastlesInChess960) {
  Ply first = ply_from("1r4kr/8/8/8/8/8/8/RK4R1");
  first.castling_rooks = {0, 6, 57, 63};
  first.move = {Move::castling, 1, 0};
  Ply second = first.next();
  second.move = {Move::castling, 62, 63};
  Ply third = second.next();
  third.move = {Move::plain, 2, 10};
  const TemporaryFolder folder;
  const Positions read =
      read_in_order(folder.write("960", encode(Format::viriformat, {{first, second, third}})));
  ASSERT_EQ(read.size(), 3U);
  Ply expected = ply_from("1r3rk1/8/8/8/8/8/8/2KR2R1");
  expected.number = 2;
  EXPECT_TRUE(read[2] == expected.decoded());
}

TEST(DataFiles, WhatHoldsNoPositionsIsRefusedWithItsCause) {
  const TemporaryFolder folder;
  const std::string bytes = encode(Format::binpack, random_games(2, 8));
  ASSERT_EQ(mkfifo(folder.path("pipe").c_str(), 0600), 0);
  const std::pair<std::string, const char*> cases[] = {
      {folder.path("absent"), "No such file"},
      {folder.path(), "is a folder"},
      {folder.path("pipe"), "not a regular file"},
      {folder.write("empty.binpack", ""), "the file is empty"},
      {folder.write("packed.binpack", gzip_bytes(bytes)), "unpack it first"},
      {folder.write("pointer.binpack", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
       "is not binpack"},
      {folder.write("huge.binpack", bytes + "BINP\xff\xff\xff\x7f"), "the limit is 100 MiB"}};
  for (const auto& [path, cause] : cases) {
    EXPECT_THAT(outcome_of(path).second, testing::AllOf(testing::HasSubstr(path), testing::HasSubstr(cause)));
  }
}

TEST(DataFiles, OneThatShrinksWhileItIsReadIsNamed) {
  const TemporaryFolder folder;
  const std::string path = folder.write("data", encode(Format::bulletformat, random_games(2, 9)));
  Reader reader({.paths = {path}}, 1);
  std::filesystem::resize_file(path, 64);
  EXPECT_COMPLAINT(next_positions(reader, 1), "at offset 64: the file has shrunk");
}

}  // namespace
}  // namespace sparsesmith::feed
