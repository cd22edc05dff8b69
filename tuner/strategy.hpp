#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/spill_model.hpp"

namespace sparsesmith {

/// Chooses what to try next. Its choices depend on its seed and on the calls made to it, and nothing else.
class Strategy {
 public:
  Strategy(const SearchSpace& space, std::uint64_t seed)
      : space_(space), random_(seed), spill_model_(space) {}
  virtual ~Strategy() = default;

  /// A legal point that has not been taken and is unlikely to spill registers; empty when there is none.
  /// Several may be asked for before their results are in.
  std::optional<Point> propose();

  /// Takes a point that the caller chose. False if it was taken already.
  bool take(const Point& point);

  /// Gives the result of a taken point. The time is empty if it failed.
  void observe(const Point& point, std::optional<double> time_us, const Resources& resources);

 protected:
  virtual std::optional<Point> choose() = 0;
  virtual void on_taken(const Point& /*point*/) {}
  virtual void on_result(const Point& /*point*/, std::optional<double> /*time_us*/) {}

  bool is_taken(const Point& point) const { return taken_.contains(point); }
  /// Whether a legal point is too likely to spill. One that promises a new best time may take a real risk.
  bool is_risky(const Point& point, bool is_promising = false);
  /// A point of the branch that is neither taken nor risky, drawn evenly. Empty if there is hardly any.
  std::optional<Point> draw_from(std::size_t branch);
  /// This strategy takes random points from each branch in turn.
  std::optional<Point> draw();

  const SearchSpace& space_;
  Random random_;

 private:
  struct Deck {
    std::vector<Point> points;
    std::size_t dealt = 0;  ///< The size of the last sample asked for.
    bool complete = false;
  };

  std::set<Point> taken_;
  SpillModel spill_model_;
  /// The fastest configs often use all the registers that they may, so a search probes that boundary, with
  /// one risky point at a time.
  std::optional<Point> probe_;
  std::size_t taken_before_next_probe_ = 0;
  std::vector<Deck> decks_;
  std::size_t next_branch_ = 0;
};

inline constexpr std::string_view default_strategy = "guided";

std::vector<std::string> strategy_names();

/// Throws, listing the names, if there is no such strategy.
void require_strategy(std::string_view name);

/// The space must outlive the strategy.
std::unique_ptr<Strategy> make_strategy(std::string_view name, const SearchSpace& space, std::uint64_t seed);

}  // namespace sparsesmith
