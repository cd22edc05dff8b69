#include "tuner/strategy.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "tuner/guided.hpp"
#include "tuner/neighbourhood.hpp"

namespace sparsesmith {
namespace {

constexpr double negligible_risk = 0.02, greatest_risk = 0.9;
constexpr std::size_t trials_after_failed_probe = 16;
constexpr std::size_t fair_sample = 256, most_judged_for_each_used = 16;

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
  if (!point) return point;
  take(*point);
  if (is_risky(*point)) probe_ = point;
  return point;
}

bool Strategy::is_risky(const Point& point, bool is_promising) {
  const bool may_probe = is_promising && !probe_ && taken_.size() >= taken_before_next_probe_;
  return spill_model_.risk(point) > (may_probe ? greatest_risk : negligible_risk);
}

bool Strategy::take(const Point& point) {
  if (!taken_.insert(point).second) return false;
  on_taken(point);
  return true;
}

void Strategy::observe(const Point& point, std::optional<double> time_us, const Resources& resources) {
  if (point == probe_) {
    probe_.reset();
    if (resources.local_bytes > 0) taken_before_next_probe_ = taken_.size() + trials_after_failed_probe;
  }
  spill_model_.learn(point, resources);
  on_result(point, time_us);
}

std::optional<Point> Strategy::draw_from(std::size_t branch) {
  decks_.resize(space_.branches().size());
  for (Deck& deck = decks_[branch];;) {
    // A risky point stays in the deck, since a later compile may clear it.
    const auto safe = std::find_if(deck.points.rbegin(), deck.points.rend(),
                                   [&](const Point& point) { return !is_taken(point) && !is_risky(point); });
    if (safe != deck.points.rend()) return *safe;
    // Judging a point means planning it, so a larger sample is dealt only if this one had enough safe points.
    const auto used = static_cast<std::size_t>(
        std::ranges::count_if(deck.points, [&](const Point& point) { return is_taken(point); }));
    if (deck.complete || (deck.dealt >= fair_sample && used * most_judged_for_each_used < deck.dealt))
      return std::nullopt;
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
