// nnue-pytorch's nine filters, which docs/chess-data.md lists by number.
#pragma once

#include <array>
#include <random>
#include <span>
#include <vector>

#include "core/numbers.hpp"
#include "feed/instructions.hpp"
#include "feed/position.hpp"

namespace sparsesmith::feed {

/// The names and defaults are the trainer's.
struct FilterSettings {
  bool filtered = true, wld_filtered = true;
  int random_fen_skipping = 0, early_fen_skipping = -1, soft_early_fen_skipping = 20,
      simple_eval_skipping = -1;
  std::array<double, 5> pc_y{0, 0.4, 1, 1, 0.75};
  std::array<double, 4> ply_x{0, 6, 10, 18}, ply_y{0.1, 0.15, 0.25, 0.75};

  bool needs_plies_or_moves() const {
    return filtered || wld_filtered || early_fen_skipping >= 0 || soft_early_fen_skipping > 0;
  }
  /// As in the trainer, no filter at all runs without one of these.
  bool is_on() const { return needs_plies_or_moves() || random_fen_skipping != 0; }
};

/// What the filters remember of the positions that they have met. Saved states hold its bytes.
struct FilterMemory {
  std::int32_t last_ply = -1, last_score = 0;
  std::int64_t steps = 0;
  double alpha = 1, total = 0;
  std::array<double, chess::most_pieces + 1> seen{};
};

/// The trainer's own draws. Its threshold for a chance of exactly 1 overflows, with a result that depends on
/// its compiler and processor.
struct TrainersDraws {
  double chance_for_one = 1;
  std::mt19937_64 generator;

  bool skips(double chance) {
    if (chance >= 1) chance = chance_for_one;
    const std::uint64_t drawn = generator();
    return chance >= 1 || (chance > 0 && drawn < static_cast<std::uint64_t>(chance * 0x1p64));
  }
};

class Filters {
 public:
  /// Throws on a setting that means nothing.
  explicit Filters(const FilterSettings& settings);

  /// Appends the positions of one block that pass. It takes a few filters at a time over the whole block,
  /// which needs no branch for each position.
  void sift(std::span<const Position> block, FilterMemory& memory, Random& random, Instructions instructions,
            std::vector<Position>& kept) const;

  /// Takes one position through the filters in the trainer's order, with the trainer's draws.
  bool keeps_in_replay(const Position& position, FilterMemory& memory, TrainersDraws& draws) const;

 private:
  static constexpr int last_modelled_ply = 240, logistic_steps = 64, logistic_range = 16;

  /// The win rate at one ply is the logistic function of (x - middle) / spread.
  struct WinRate {
    double middle, spread;
  };

  bool is_balanced(const Position& position) const;
  double chance_of_result(const Position& position) const;
  /// The same, to within `rough_error`, from tables.
  float rough_chance_of_result(const Position& position) const;
  double chance_at_ply(unsigned ply) const { return by_ply_[std::min<std::size_t>(ply, by_ply_.size() - 1)]; }
  /// Counts the position, and gives its chance under filter 9.
  double chance_of_count(int pieces, FilterMemory& memory) const;
  [[gnu::noinline]] void rescale(FilterMemory& memory) const;

  FilterSettings settings_;
  double skipping_chance_, gap_scale_;
  std::vector<double> by_ply_;
  std::array<double, chess::most_pieces + 1> shares_{};
  std::array<WinRate, last_modelled_ply + 1> win_rates_{};
  std::array<std::array<float, 2>, last_modelled_ply + 1> rough_win_rates_{};
  std::array<float, 2 * logistic_range * logistic_steps + 1> logistic_{};
};

}  // namespace sparsesmith::feed
