// The C functions of the reader of chess positions.
#include "api/boundary.hpp"
#include "feed/reader.hpp"
#include "sparsesmith/chess.h"

struct sparsesmith_reader : sparsesmith::feed::Reader {
  using Reader::Reader;

  std::string saved;
};

namespace sparsesmith {
namespace {

static_assert(SPARSESMITH_BOARD_BYTES == sizeof(chess::Board));

feed::FilterSettings filter_settings(const sparsesmith_filters& given) {
  return {given.filtered != 0,       given.wld_filtered != 0,       given.random_fen_skipping,
          given.early_fen_skipping,  given.soft_early_fen_skipping, given.simple_eval_skipping,
          std::to_array(given.pc_y), std::to_array(given.ply_x),    std::to_array(given.ply_y)};
}

feed::StreamSettings stream_settings(const sparsesmith_reader_options& given) {
  feed::StreamSettings settings{.shuffle = given.shuffle != 0,
                                .cycle = given.cycle != 0,
                                .seed = given.seed,
                                .rank = given.rank,
                                .ranks = given.ranks == 0 ? 1 : given.ranks,
                                .portable = given.portable != 0};
  for (std::int64_t i = 0; i < given.path_count; ++i)
    settings.paths.emplace_back(&non_null((&non_null(given.paths, "paths"))[i], "a path"));
  if (given.filters != nullptr) settings.filters = filter_settings(at_current_size(given.filters));
  require(given.replay >= SPARSESMITH_NO_REPLAY && given.replay <= SPARSESMITH_REPLAY_SKIPPING_NONE,
          "replay is {}; use SPARSESMITH_NO_REPLAY or one of SPARSESMITH_REPLAY_*", given.replay);
  if (given.replay != SPARSESMITH_NO_REPLAY)
    settings.replay = (SPARSESMITH_REPLAY_SKIPPING_NONE - given.replay) / 2.0;
  return settings;
}

void write_columns(std::span<const feed::Position> run, const sparsesmith_positions& room,
                   std::int64_t first) {
  using feed::Position;
  const auto fill = [&]<class T>(T* column, auto value_of) {
    if (column != nullptr) std::ranges::transform(run, column + first, value_of);
  };
  using BoardBytes = std::array<char, sizeof(chess::Board)>;
  fill(static_cast<BoardBytes*>(room.boards),
       [](const Position& p) { return std::bit_cast<BoardBytes>(p.board); });
  fill(room.white_to_move, [](const Position& p) { return p.mover == 0; });
  fill(room.score, &Position::score);
  fill(room.result, &Position::result);
  fill(room.ply, &Position::ply);
  fill(room.piece_count, [](const Position& p) { return chess::count(p.board.occupied()); });
}

}  // namespace
}  // namespace sparsesmith

using namespace sparsesmith;

sparsesmith_status sparsesmith_default_filters(sparsesmith_filters* filters) {
  return guarded([&] {
    const feed::FilterSettings usual;
    sparsesmith_filters filled{size_of(filters, "filters"), usual.filtered,
                               usual.wld_filtered,          usual.random_fen_skipping,
                               usual.early_fen_skipping,    usual.soft_early_fen_skipping,
                               usual.simple_eval_skipping};
    std::ranges::copy(usual.pc_y, filled.pc_y);
    std::ranges::copy(usual.ply_x, filled.ply_x);
    std::ranges::copy(usual.ply_y, filled.ply_y);
    give(filters, filled);
  });
}

sparsesmith_status sparsesmith_reader_create(const sparsesmith_reader_options* options,
                                             sparsesmith_reader** reader) {
  return guarded([&] {
    const sparsesmith_reader_options given = at_current_size(options);
    require(given.threads >= 0 && given.local_ranks >= 0,
            "threads is {} and local_ranks is {}; neither may be negative", given.threads, given.local_ranks);
    const int threads =
        given.threads > 0 ? given.threads : feed::reader_threads(std::max(1, given.local_ranks));
    sparsesmith_reader*& result = non_null(reader, "reader");
    result = new sparsesmith_reader(stream_settings(given), threads);
  });
}

void sparsesmith_reader_destroy(sparsesmith_reader* reader) {
  delete reader;
}

sparsesmith_status sparsesmith_reader_read(sparsesmith_reader* reader, const sparsesmith_positions* positions,
                                           int32_t timeout_ms, int64_t* count) {
  return guarded([&] {
    const sparsesmith_positions room = at_current_size(positions);
    require(room.capacity > 0 && room.capacity <= largest_batch, "capacity is {}; it must be from 1 to {}",
            room.capacity, largest_batch);
    feed::Pipeline::Deadline deadline;
    if (timeout_ms >= 0) deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(timeout_ms);
    std::int64_t& filled = non_null(count, "count") = 0;
    const auto take = [&](std::span<const feed::Position> run) {
      write_columns(run, room, filled);
      filled += std::ssize(run);
    };
    if (!non_null(reader, "reader").read(room.capacity, take, deadline)) filled = -1;
  });
}

sparsesmith_status sparsesmith_reader_save(sparsesmith_reader* reader, const void** state, int64_t* bytes) {
  return guarded([&] {
    sparsesmith_reader& source = non_null(reader, "reader");
    source.saved = source.state();
    non_null(state, "state") = source.saved.data();
    non_null(bytes, "bytes") = std::ssize(source.saved);
  });
}

sparsesmith_status sparsesmith_reader_load(sparsesmith_reader* reader, const void* state, int64_t bytes) {
  return guarded([&] {
    require(state != nullptr && bytes > 0, "the reader's state is empty");
    non_null(reader, "reader").restore({static_cast<const char*>(state), static_cast<std::size_t>(bytes)});
  });
}
