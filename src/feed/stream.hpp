// A stream is a numbered row of turns. Each reads one piece of one file, and what it keeps depends only on
// the settings, its number and the filters' memory, so any thread may take any turn.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "feed/data_file.hpp"
#include "feed/filters.hpp"

namespace sparsesmith::feed {

struct StreamSettings {
  std::vector<std::string> paths;
  std::optional<FilterSettings> filters;
  bool shuffle = true, cycle = true;
  std::uint64_t seed = 0;
  int rank = 0, ranks = 1;
  /// If it is set, the filters make the trainer's draws, with this in place of a chance of 1.
  std::optional<double> replay;
  bool portable = false;
};

/// Where a stream stands between two turns. All ranks have the same cursors.
struct Cursor {
  std::int64_t turn = 0;
  std::vector<std::int64_t> offsets;
};

struct Turn {
  std::int64_t number = 0;
  std::size_t file = 0;
  Piece piece;  ///< It is empty if the file ends before this rank's piece.
  /// A pass reads every file once. These count the bytes of all ranks.
  std::int64_t bytes_passed = 0, bytes_left_in_pass = 0;
  FilterMemory memory;
  std::vector<Position> kept;
};

class Stream {
 public:
  explicit Stream(StreamSettings settings);

  const StreamSettings& settings() const { return settings_; }
  bool is_filtered() const { return filters_.has_value(); }
  /// A digest of the files and of the settings that decide the order, apart from the rank.
  std::string identity() const;
  std::size_t turns_at_once() const { return sources_at_once(instructions_); }
  std::int64_t bytes() const { return bytes_; }
  Cursor start() const { return {0, std::vector<std::int64_t>(files_.size())}; }
  /// Whether a cursor from a saved state lies within the files.
  bool holds(const Cursor& cursor) const;

  /// Gives the next turn and moves the cursor past it, or gives nothing at the end of the stream.
  std::optional<Turn> plan(Cursor& cursor) const;

  /// Fills the turns' `kept`, and brings their memories up to date. `buffers` has one for each turn.
  void take(std::span<Turn* const> turns, std::span<std::vector<unsigned char>> buffers,
            TrainersDraws* draws) const;

  /// Gives one or more memories that the filters have, a turn apart, once they have settled on these files.
  std::vector<FilterMemory> settled_memories() const;

 private:
  struct Input {
    DataFile file;
    /// A short file has too few pieces to deal, so each rank decodes it all and keeps a share of the
    /// positions.
    bool is_short;
  };

  std::size_t choose_file(const Cursor& cursor) const;
  std::int64_t bytes_left(const Cursor& cursor) const;

  StreamSettings settings_;
  std::optional<Filters> filters_;
  std::vector<Input> files_;
  std::int64_t bytes_ = 0;
  Instructions instructions_;
};

/// Each use of random numbers has a generator of its own for each turn.
enum class Use { file, filters, turn_order, slice_order };

inline Random random_for(const StreamSettings& settings, Use use, std::int64_t turn) {
  const int rank = use == Use::file ? 0 : settings.rank;
  const std::uint64_t stream = static_cast<std::uint64_t>(rank) << 8 | static_cast<std::uint64_t>(use);
  return Random(Random(settings.seed, stream).next(), static_cast<std::uint64_t>(turn));
}

/// Shuffles fewer than 2^32 items, without Random::shuffle's division.
template <class T>
void shuffle(std::span<T> items, Random& random) {
  for (std::size_t i = items.size(); i > 1; --i)
    std::swap(items[i - 1], items[(random.next() >> 32) * i >> 32]);
}

}  // namespace sparsesmith::feed
