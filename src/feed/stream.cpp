#include "feed/stream.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.hpp"

namespace sparsesmith::feed {
namespace {

bool has_few_pieces(const DataFile& file, int ranks) {
  constexpr std::int64_t least_for_each_rank = 4;
  std::int64_t offset = 0;
  for (std::int64_t i = 0; i < least_for_each_rank * ranks && offset < file.size(); ++i)
    offset = file.piece_at(offset).end();
  return offset == file.size();
}

/// Each run of `ranks` positions starts with another rank, so that no rank gets one colour alone.
std::span<Position> share_of(std::span<Position> block, std::int64_t& number, int rank, int ranks) {
  std::size_t count = 0;
  for (const Position& position : block) {
    if ((number + number / ranks) % ranks == rank) block[count++] = position;
    ++number;
  }
  return block.first(count);
}

}  // namespace

Stream::Stream(StreamSettings settings)
    : settings_(std::move(settings)), instructions_(best_instructions(settings_.portable)) {
  const int ranks = settings_.ranks;
  require(!settings_.paths.empty(), "there are no files to read");
  require(settings_.rank >= 0 && settings_.rank < ranks,
          "rank is {} and ranks is {}; it must be from 0 to ranks - 1", settings_.rank, ranks);
  if (settings_.filters && settings_.filters->is_on()) filters_.emplace(*settings_.filters);
  for (const std::string& path : settings_.paths) {
    const DataFile file(path);
    require(file.format() != Format::bulletformat || !filters_ || !settings_.filters->needs_plies_or_moves(),
            "{} is bulletformat, which has no plies or moves. Read it without filters, or turn off filtered, "
            "wld_filtered, early_fen_skipping and soft_early_fen_skipping",
            path);
    bytes_ += file.size();
    files_.push_back({file, ranks > 1 && has_few_pieces(file, ranks)});
  }
  // A thread must not be the first to make the tables, since a fork could leave them half made.
  attack_tables();
}

std::string Stream::identity() const {
  std::string words = text("{} {}", settings_.shuffle, settings_.seed);
  for (const Input& input : files_) words += ' ' + input.file.identity();
  if (!filters_) return digest(words);
  const FilterSettings& set = *settings_.filters;
  words += text(" {} {} {} {} {} {}", set.filtered, set.wld_filtered, set.random_fen_skipping,
                set.early_fen_skipping, set.soft_early_fen_skipping, set.simple_eval_skipping);
  for (const double y : set.pc_y) words += text(" {:.17g}", y);
  for (std::size_t i = 0; i < set.ply_x.size(); ++i)
    words += text(" {:.17g} {:.17g}", set.ply_x[i], set.ply_y[i]);
  return digest(words);
}

bool Stream::holds(const Cursor& cursor) const {
  return cursor.turn >= 0 &&
         std::ranges::equal(cursor.offsets, files_, [](std::int64_t offset, const Input& input) {
           return offset >= 0 && offset <= input.file.size();
         });
}

std::int64_t Stream::bytes_left(const Cursor& cursor) const {
  return std::accumulate(cursor.offsets.begin(), cursor.offsets.end(), bytes_, std::minus());
}

// A file's chance follows the turns that it has left, so that all files last until the end of the pass.
std::size_t Stream::choose_file(const Cursor& cursor) const {
  Random random = random_for(settings_, Use::file, cursor.turn);
  std::size_t chosen = 0;
  double total = 0;
  for (std::size_t i = 0; i < files_.size(); ++i) {
    const std::int64_t left = files_[i].file.size() - cursor.offsets[i];
    if (left == 0) continue;
    if (!settings_.shuffle) return i;
    const auto turns =
        static_cast<double>(ceil_div(left, usual_piece_bytes * (files_[i].is_short ? 1 : settings_.ranks)));
    total += turns;
    if (random.uniform() * total < turns) chosen = i;
  }
  return chosen;
}

std::optional<Turn> Stream::plan(Cursor& cursor) const {
  if (bytes_left(cursor) == 0) {
    if (!settings_.cycle) return std::nullopt;
    std::ranges::fill(cursor.offsets, 0);
  }
  Turn turn{.number = cursor.turn, .file = choose_file(cursor)};
  const auto& [file, is_short] = files_[turn.file];
  std::int64_t offset = cursor.offsets[turn.file];
  for (int rank = 0; rank < (is_short ? 1 : settings_.ranks) && offset < file.size(); ++rank) {
    const Piece piece = file.piece_at(offset);
    if (is_short || rank == settings_.rank) turn.piece = piece;
    offset = piece.end();
  }
  turn.bytes_passed = offset - std::exchange(cursor.offsets[turn.file], offset);
  turn.bytes_left_in_pass = bytes_left(cursor);
  ++cursor.turn;
  return turn;
}

void Stream::take(std::span<Turn* const> turns, std::span<std::vector<unsigned char>> buffers,
                  TrainersDraws* draws) const {
  std::vector<Source> sources;
  for (Turn* turn : turns) {
    const Input& input = files_[turn->file];
    auto keep = [this, turn, draws, is_short = input.is_short, number = std::int64_t{0},
                 random =
                     random_for(settings_, Use::filters, turn->number)](std::span<Position> block) mutable {
      if (is_short) block = share_of(block, number, settings_.rank, settings_.ranks);
      if (!filters_) {
        turn->kept.insert(turn->kept.end(), block.begin(), block.end());
      } else if (draws == nullptr) {
        filters_->sift(block, turn->memory, random, instructions_, turn->kept);
      } else {
        std::ranges::copy_if(block, std::back_inserter(turn->kept), [&](const Position& position) {
          return filters_->keeps_in_replay(position, turn->memory, *draws);
        });
      }
    };
    sources.push_back({input.file.format(), input.file.read(turn->piece, buffers[sources.size()]), keep});
  }
  try {
    decode(sources, instructions_);
  } catch (const Damage& damage) {
    const Turn& turn = *turns[static_cast<std::size_t>(damage.source - sources.data())];
    const DataFile& file = files_[turn.file].file;
    file.refuse(turn.piece.offset + static_cast<std::int64_t>(damage.offset),
                text("{}, so this {} file is damaged", damage.what(), name_of(file.format())));
  }
  if (!settings_.shuffle) return;
  for (Turn* turn : turns) {
    Random random = random_for(settings_, Use::turn_order, turn->number);
    shuffle(std::span(turn->kept), random);
  }
}

std::vector<FilterMemory> Stream::settled_memories() const {
  constexpr std::int64_t settling_steps = 30'000, enough_steps = 400'000, most_turns = 48;
  std::vector<FilterMemory> memories(1);
  std::vector<unsigned char> buffer;
  for (Cursor cursor = start(); memories.back().steps < enough_steps && cursor.turn < most_turns;) {
    std::optional<Turn> turn = plan(cursor);
    if (!turn) break;
    turn->memory = memories.back();
    take(std::array{&*turn}, {&buffer, 1}, nullptr);
    if (memories.back().steps < settling_steps) memories.pop_back();
    memories.push_back(turn->memory);
  }
  // Filter 2 must not take the first position for the sequel of one that came later.
  for (FilterMemory& memory : memories) {
    memory.last_ply = FilterMemory().last_ply;
    memory.last_score = FilterMemory().last_score;
  }
  return memories;
}

}  // namespace sparsesmith::feed
