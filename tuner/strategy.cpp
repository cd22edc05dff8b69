#include "tuner/strategy.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "tuner/guided.hpp"
#include "tuner/neighbourhood.hpp"

namespace sparsesmith {
namespace {

class RandomSearch final : public Strategy {
 public:
  using Strategy::Strategy;

 private:
  std::optional<Point> choose() override { return draw(); }
};

/// Each family in turn, in the order of its parameters' values.
class ExhaustiveSearch final : public Strategy {
 public:
  using Strategy::Strategy;

 private:
  std::optional<Point> choose() override {
    for (;;) {
      while (!left_.empty() && is_taken(left_.back())) left_.pop_back();
      if (!left_.empty()) return left_.back();
      if (branch_ == space_.branches().size()) return std::nullopt;
      left_ = space_.sample(branch_++, std::numeric_limits<std::size_t>::max(), random_);
      std::ranges::sort(left_, std::greater{});
    }
  }

  std::size_t branch_ = 0;
  std::vector<Point> left_;
};

}  // namespace

std::optional<Point> Strategy::propose() {
  std::optional<Point> point = choose();
  if (point) take(*point);
  return point;
}

bool Strategy::take(const Point& point) {
  if (!taken_.insert(point).second) return false;
  on_taken(point);
  return true;
}

std::optional<Point> Strategy::draw_from(std::size_t branch) {
  decks_.resize(space_.branches().size());
  for (Deck& deck = decks_[branch];;) {
    while (!deck.points.empty() && is_taken(deck.points.back())) deck.points.pop_back();
    if (!deck.points.empty()) return deck.points.back();
    if (deck.complete) return std::nullopt;
    deck.dealt = std::max<std::size_t>(64, 4 * deck.dealt);
    deck.points = space_.sample(branch, deck.dealt, random_);
    deck.complete = deck.points.size() < deck.dealt;
  }
}

std::optional<Point> Strategy::draw() {
  for (std::size_t tried = 0; tried < space_.branches().size(); ++tried) {
    if (auto point = draw_from(next_branch_++ % space_.branches().size())) return point;
  }
  return std::nullopt;
}

std::vector<std::string> strategy_names() {
  return {"guided", "neighbourhood", "random", "exhaustive"};
}

void require_strategy(std::string_view name) {
  const std::vector<std::string> names = strategy_names();
  require(name == "neighborhood" || std::ranges::count(names, name) > 0,
          "unknown strategy '{}'; use one of: {}", excerpt(name), join(names, ", "));
}

std::unique_ptr<Strategy> make_strategy(std::string_view name, const SearchSpace& space, std::uint64_t seed) {
  require_strategy(name);
  if (name == "guided") return std::make_unique<GuidedSearch>(space, seed);
  if (name == "random") return std::make_unique<RandomSearch>(space, seed);
  if (name == "exhaustive") return std::make_unique<ExhaustiveSearch>(space, seed);
  return std::make_unique<NeighbourhoodSearch>(space, seed);
}

}  // namespace sparsesmith
