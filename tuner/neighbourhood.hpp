#pragma once

#include <map>

#include "tuner/strategy.hpp"

namespace sparsesmith {

/// Samples every family, then changes one parameter of the best point that still has untried neighbours.
/// Some turns go to the runner-up families and some to random points, to leave local optima.
class NeighbourhoodSearch final : public Strategy {
 public:
  using Strategy::Strategy;

 private:
  struct Centre {
    std::size_t branch;
    std::vector<Point> untried;
  };

  std::optional<Point> choose() override;
  void on_result(const Point& point, std::optional<double> time_us) override;
  std::optional<Point> next_neighbour(bool from_another_family);

  std::multimap<double, Centre> centres_;
  std::size_t turn_ = 0;
};

}  // namespace sparsesmith
