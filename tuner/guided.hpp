#pragma once

#include <cmath>
#include <map>

#include "tuner/gaussian_process.hpp"
#include "tuner/strategy.hpp"

namespace sparsesmith {

/// Bayesian search. Each family has a model of speed relative to the best so far, and the next candidate is
/// the one with the greatest expected improvement in any family, so the budget moves to those with promise.
///
/// A family's parameters are freed level by level: at first only its fusion choices may differ from its best
/// point, then its tiling and layout, then everything.
class GuidedSearch final : public Strategy {
 public:
  GuidedSearch(const SearchSpace& space, std::uint64_t seed);

 private:
  struct Option {
    Point point;
    double estimate = 0;   ///< The cost model's estimate, or 0 without one.
    double time_us = NAN;  ///< Infinite if it failed.
    bool taken = false;
  };

  struct Model {
    GaussianProcess process;
    std::vector<Option> options;  ///< The process's candidates.
    std::map<Point, std::size_t> numbers;
    std::vector<std::size_t> taken;
    std::optional<std::size_t> best;
    std::size_t results = 0, results_at_fit = 0;
    double best_estimate = HUGE_VAL;
    bool sampled = false;
  };

  struct Pick {
    double gain = -1;
    const Option* option = nullptr;
  };

  std::optional<Point> choose() override;
  void on_result(const Point& point, std::optional<double> time_us) override;
  void on_taken(const Point& point) override;

  std::size_t add_option(const Point& point);
  void fill_pool(std::size_t branch);
  void explore_around(const Point& point, std::size_t mutations);
  void refit(Model& model);
  double value_of(const Option& option) const;
  bool is_open(const Model& model, const Option& option, Level level) const;
  Pick best_pick(Model& model);
  const Option* opening_pick(const Model& model);

  std::vector<Model> models_;
  double best_us_ = HUGE_VAL;
  std::size_t turn_ = 0;
};

}  // namespace sparsesmith
