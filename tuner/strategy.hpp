#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/search_space.hpp"

namespace sparsesmith {

/// Chooses what to try next. Its choices depend on its seed and on the calls made to it, and nothing else.
class Strategy {
 public:
  Strategy(const SearchSpace& space, std::uint64_t seed) : space_(space), random_(seed) {}
  virtual ~Strategy() = default;

  /// A legal point that has not been taken; empty when there is none. Several may be asked for before
  /// their results are in.
  std::optional<Point> propose();

  /// Takes a point that the caller chose. False if it was taken already.
  bool take(const Point& point);

  /// The time of a taken point; empty if it failed.
  virtual void observe(const Point& /*point*/, std::optional<double> /*time_us*/) {}

 protected:
  virtual std::optional<Point> choose() = 0;
  virtual void on_taken(const Point& /*point*/) {}

  bool is_taken(const Point& point) const { return taken_.contains(point); }
  /// An untaken point of the branch, drawn evenly.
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
