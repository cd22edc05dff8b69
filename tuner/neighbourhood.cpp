#include "tuner/neighbourhood.hpp"

namespace sparsesmith {

void NeighbourhoodSearch::on_result(const Point& point, std::optional<double> time_us) {
  if (!time_us) return;
  Centre centre{point.branch, space_.neighbours(point)};
  random_.shuffle(centre.untried);
  centres_.emplace(*time_us, std::move(centre));
}

std::optional<Point> NeighbourhoodSearch::next_neighbour(bool from_another_family) {
  constexpr double hopeless = 2;
  for (auto& [time, centre] : centres_) {
    if (from_another_family && time > hopeless * centres_.begin()->first) break;
    if (from_another_family && centre.branch == centres_.begin()->second.branch) continue;
    for (; !centre.untried.empty(); centre.untried.pop_back()) {
      const Point& point = centre.untried.back();
      if (!is_taken(point) && space_.is_legal(point) && !is_risky(point, time == centres_.begin()->first))
        return point;
    }
  }
  return std::nullopt;
}

std::optional<Point> NeighbourhoodSearch::choose() {
  constexpr std::size_t opening_draws = 6, cycle = 8;
  const std::size_t turn = turn_++;
  if (turn < opening_draws * space_.branches().size() || turn % cycle == 0) return draw();
  std::optional<Point> point = turn % cycle == cycle / 2 ? next_neighbour(true) : std::nullopt;
  if (!point) point = next_neighbour(false);
  return point ? point : draw();
}

}  // namespace sparsesmith
