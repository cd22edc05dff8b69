#include "feed/filters.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.hpp"
#include "feed/decoders.hpp"

namespace sparsesmith::feed {
namespace {

using namespace chess;

constexpr int unscored = 32002, largest_small_score = 100, rescaling_period = 10'000;
constexpr double centipawns_per_unit = 100.0 / 208, most_centipawns = 2000, least_acceptance = 1 - 0.975;
/// Each of two lookups is off by at most half a step, at a slope of at most a quarter.
constexpr double rough_error = 0.0045;

double chance_on_ramp(const FilterSettings& settings, double ply) {
  const auto& xs = settings.ply_x;
  const auto& ys = settings.ply_y;
  if (ply <= xs[0]) return ys[0];
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const bool is_last = i + 1 == xs.size();
    const double x = is_last ? settings.soft_early_fen_skipping : xs[i + 1], y = is_last ? 1 : ys[i + 1];
    if (ply >= xs[i] && ply <= x)
      return x == xs[i] ? ys[i] : ys[i] + (ply - xs[i]) / (x - xs[i]) * (y - ys[i]);
  }
  return 1;
}

/// A cubic Hermite spline goes through a knot at every eighth count.
double weight_of_count(const std::array<double, 5>& y, std::size_t pieces) {
  const auto slope = [&](std::size_t k) {
    return k == 0 ? y[1] - y[0] : k == 4 ? y[4] - y[3] : (y[k + 1] - y[k - 1]) / 2;
  };
  const std::size_t k = std::min<std::size_t>(pieces / 8, 3);
  const double t = static_cast<double>(pieces - 8 * k) / 8, s = 1 - t;
  return std::max(
      0.0, s * s * ((1 + 2 * t) * y[k] + t * slope(k)) + t * t * ((1 + 2 * s) * y[k + 1] - s * slope(k + 1)));
}

bool is_in_check(const Position& position, const AttackTables& tables) {
  const Board& board = position.board;
  const Squares own = board.of_colour(position.mover), queens = board.of_type(queen);
  const auto square = static_cast<std::size_t>(lowest(own & board.of_type(king)));
  const auto reach = [&](int type) { return tables.reach[2 * type + position.mover][square].captures; };
  const Squares attackers = (reach(pawn) & board.of_type(pawn)) | (reach(knight) & board.of_type(knight)) |
                            (reach(king) & board.of_type(king)) |
                            (reach(bishop) & (board.of_type(bishop) | queens)) |
                            (reach(rook) & (board.of_type(rook) | queens));
  return (attackers & ~own & ~tables.hidden_from(square, board.occupied())) != 0;
}

/// Filter 2 skips such a position if the last score was large. Some generators write a score of 0 for a
/// position that they did not search.
bool may_be_placeholder(std::span<const Position> block, std::size_t i, const FilterMemory& memory) {
  const Position& position = block[i];
  return ((position.score == 0) & (position.result != 0)) &&
         position.ply > (i == 0 ? memory.last_ply : block[i - 1].ply);
}

/// Gives a score that is large exactly if the last one to pass filters 1 and 2 before position `i` is. A
/// possible placeholder passes only after a small score and is small itself, so it changes nothing.
int score_before(std::span<const Position> block, std::size_t i, const FilterMemory& memory) {
  while (i-- > 0) {
    if (block[i].score != unscored && !may_be_placeholder(block, i, memory)) return block[i].score;
  }
  return memory.last_score;
}

/// The positions of a block that are still in the running.
class Survivors {
 public:
  void add_if(const Position& position, bool passes) {
    all_[count_] = &position;
    count_ += passes;
  }

  template <class Test>
  void keep_if(Test passes) {
    const std::size_t before = std::exchange(count_, 0);
    for (std::size_t i = 0; i < before; ++i) add_if(*all_[i], passes(*all_[i]));
  }

  std::span<const Position* const> all() const { return {all_, count_}; }

 private:
  const Position* all_[block_positions];
  std::size_t count_ = 0;
};

}  // namespace

Filters::Filters(const FilterSettings& settings)
    : settings_(settings),
      skipping_chance_(settings.random_fen_skipping / (settings.random_fen_skipping + 1.0)),
      gap_scale_(settings.random_fen_skipping > 0 ? 1 / std::log(skipping_chance_) : 0) {
  require(settings.random_fen_skipping >= 0, "random_fen_skipping is {}; it must be 0 or more",
          settings.random_fen_skipping);
  const auto require_finite = [](const char* name, std::span<const double> values, std::size_t first) {
    for (std::size_t i = 0; i < values.size(); ++i)
      require(std::isfinite(values[i]), "{}{} is {}; it must be finite", name, first + i, values[i]);
  };
  require_finite("pc_y", settings.pc_y, 0);
  require_finite("ply_x", settings.ply_x, 1);
  require_finite("ply_y", settings.ply_y, 1);

  for (int ply = 0; ply < std::min(settings.soft_early_fen_skipping, UINT16_MAX + 1); ++ply)
    by_ply_.push_back(std::clamp(chance_on_ramp(settings, ply), 0.0, 1.0));
  by_ply_.push_back(1);

  for (std::size_t pieces = 0; pieces < shares_.size(); ++pieces)
    shares_[pieces] = weight_of_count(settings.pc_y, pieces);
  if (std::ranges::max(shares_) == 0) shares_.fill(1);
  const double sum = std::accumulate(shares_.begin(), shares_.end(), 0.0);
  for (double& share : shares_) share /= sum;

  // These are the coefficients of Stockfish's win rate model.
  for (std::size_t ply = 0; ply < win_rates_.size(); ++ply) {
    const double m = static_cast<double>(ply) / 64;
    const auto [middle, spread] =
        win_rates_[ply] = {((-3.68389304 * m + 30.07065921) * m - 60.52878723) * m + 149.53378557,
                           1.5 * (((-2.0181857 * m + 15.85685038) * m - 29.83452023) * m + 47.59078827)};
    rough_win_rates_[ply] = {static_cast<float>(centipawns_per_unit / spread * logistic_steps),
                             static_cast<float>((logistic_range - middle / spread) * logistic_steps + 0.5)};
  }
  for (std::size_t i = 0; i < logistic_.size(); ++i)
    logistic_[i] = 1 / (1 + std::exp(logistic_range - static_cast<float>(i) / logistic_steps));
}

bool Filters::is_balanced(const Position& position) const {
  constexpr int values[] = {208, 781, 825, 1276, 2538};
  int balance = 0;
  for (int type = pawn; type < king; ++type) {
    const Squares pieces = position.board.of_type(type);
    balance += values[type] * (count(pieces) - 2 * count(pieces & position.board.black));
  }
  return std::abs(balance) < settings_.simple_eval_skipping;
}

double Filters::chance_of_result(const Position& position) const {
  const auto [middle, spread] = win_rates_[std::min<std::size_t>(position.ply, last_modelled_ply)];
  const double x = std::clamp(100.0 * position.score / 208, -most_centipawns, most_centipawns);
  const double win = 1 / (1 + std::exp((middle - x) / spread)),
               loss = 1 / (1 + std::exp((middle + x) / spread));
  return position.result > 0 ? win : position.result < 0 ? loss : 1 - win - loss;
}

float Filters::rough_chance_of_result(const Position& position) const {
  const auto [scale, origin] = rough_win_rates_[std::min<std::size_t>(position.ply, last_modelled_ply)];
  const float distance = scale * static_cast<float>(position.score);
  const auto logistic = [&](float at) {
    return logistic_.data()[std::clamp(static_cast<int>(at), 0, static_cast<int>(logistic_.size()) - 1)];
  };
  const float win = logistic(origin + distance), loss = logistic(origin - distance);
  const float by_result[] = {loss, 1 - win - loss, win};
  return by_result[position.result + 1];
}

void Filters::rescale(FilterMemory& memory) const {
  const bool is_period = memory.steps % rescaling_period == 0;
  if (!is_period && std::ranges::count(std::array{100, 500, 1000, 2500, 5000}, memory.steps) == 0) return;
  double least = HUGE_VAL;
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    if (shares_[i] > 0 && memory.seen[i] > 0)
      least = std::min(least, memory.total * shares_[i] / memory.seen[i]);
  }
  if (least != HUGE_VAL) memory.alpha = least_acceptance / least;
  if (!is_period) return;
  memory.total /= 2;
  for (double& seen : memory.seen) seen /= 2;
}

double Filters::chance_of_count(int pieces, FilterMemory& memory) const {
  double& seen = memory.seen.data()[pieces];
  seen += 1;
  memory.total += 1;
  if (++memory.steps % 100 == 0) rescale(memory);
  return memory.alpha * memory.total * shares_.data()[pieces] / seen;
}

void Filters::sift(std::span<const Position> block, FilterMemory& memory, Random& random,
                   Instructions instructions, std::vector<Position>& kept) const {
  with_instructions(instructions, [&](const auto& bits) {
    Random draws = random;
    // Only filter 9 depends on what the others skip, so the cheapest go first. Filter 4 draws the gap to the
    // next position that it keeps.
    const auto gap = [&] {
      return gap_scale_ == 0 ? 0 : static_cast<std::size_t>(std::log(1 - draws.uniform()) * gap_scale_);
    };
    Survivors survivors;
    for (std::size_t i = gap(); i < block.size(); i += 1 + gap()) {
      const Position& position = block[i];
      survivors.add_if(position, (position.score != unscored) &
                                     (position.ply > settings_.early_fen_skipping) &
                                     !(position.takes & settings_.filtered));
    }
    // Filters 6 and 8 are independent, so one draw serves both.
    survivors.keep_if([&](const Position& position) {
      const double drawn = draws.uniform(), by_ply = chance_at_ply(position.ply);
      if (!settings_.wld_filtered) return drawn < by_ply;
      const double margin = by_ply * rough_chance_of_result(position) - drawn;
      return std::abs(margin) > rough_error ? margin > 0 : drawn < by_ply * chance_of_result(position);
    });
    survivors.keep_if([&](const Position& position) {
      const auto i = static_cast<std::size_t>(&position - block.data());
      return !may_be_placeholder(block, i, memory) ||
             std::abs(score_before(block, i, memory)) <= largest_small_score;
    });
    memory.last_score = score_before(block, block.size(), memory);
    if (!block.empty()) memory.last_ply = block.back().ply;
    if (settings_.filtered)
      survivors.keep_if([&](const Position& position) { return !is_in_check(position, bits.tables); });
    if (settings_.simple_eval_skipping > 0)
      survivors.keep_if([&](const Position& position) { return !is_balanced(position); });
    survivors.keep_if([&](const Position& position) {
      return draws.uniform() < chance_of_count(count(position.board.occupied()), memory);
    });
    for (const Position* position : survivors.all()) kept.push_back(*position);
    random = draws;
  });
}

bool Filters::keeps_in_replay(const Position& position, FilterMemory& memory, TrainersDraws& draws) const {
  const bool is_placeholder =
      may_be_placeholder({&position, 1}, 0, memory) && std::abs(memory.last_score) > largest_small_score;
  memory.last_ply = position.ply;
  if (position.score == unscored || is_placeholder) return false;
  memory.last_score = position.score;
  if (position.ply <= settings_.early_fen_skipping) return false;
  if (settings_.random_fen_skipping != 0 && draws.skips(skipping_chance_)) return false;
  if (settings_.filtered && (position.takes || is_in_check(position, attack_tables()))) return false;
  if (settings_.wld_filtered && draws.skips(1 - chance_of_result(position))) return false;
  if (is_balanced(position)) return false;
  if (position.ply < settings_.soft_early_fen_skipping && draws.skips(1 - chance_at_ply(position.ply)))
    return false;
  return !draws.skips(1 - chance_of_count(count(position.board.occupied()), memory));
}

}  // namespace sparsesmith::feed
