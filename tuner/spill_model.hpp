#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tuner/search_space.hpp"

namespace sparsesmith {

/// The registers that a kernel's launch bounds leave each thread.
int register_limit(const Kernel& kernel);

/// Learns from a search's compiles which points would spill registers.
///
/// Each kernel template has a Bayesian linear model of the logarithm of the registers that it needs. Its
/// inputs are the family's estimate and the logarithms of the template's constants. A compile only brackets
/// that need, so the posterior is updated with the moments of a truncated normal distribution.
class SpillModel {
 public:
  /// The space must outlive the model.
  explicit SpillModel(const SearchSpace& space) : space_(space) {}

  /// The chance that any of the point's kernels spills.
  double risk(const Point& point);

  /// `resources` are the most that any of the point's kernels used.
  void learn(const Point& point, const Resources& resources);

 private:
  struct Template {
    Step origin;  ///< Inputs are measured from the first instance that was met.
    std::vector<double> weights;
    std::vector<std::vector<double>> covariance;
  };

  struct Instance {
    Template* model = nullptr;
    std::vector<double> inputs;
    double log_prior = 0;
    int limit = 0;
    std::optional<bool> spills;  ///< It is set once a compile has shown it.
  };

  struct Belief {
    double mean = 0, deviation = 0;
    std::vector<double> covariances;  ///< Those of the prediction with each weight.
  };

  const std::vector<Instance*>& kernels_of(const Point& point);
  Instance instance_of(const Step& step);
  static Belief belief_of(const Instance& kernel);
  static double risk_of(const Instance& kernel);
  static void bracket(Instance& kernel, double least_registers, double most_registers);

  const SearchSpace& space_;
  std::map<std::string, Template> templates_;
  std::map<std::string, Instance> instances_;  ///< They are keyed by their source.
  std::map<Point, std::vector<Instance*>> points_;
};

}  // namespace sparsesmith
