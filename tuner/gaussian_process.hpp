#pragma once

#include <cstddef>
#include <vector>

#include "tuner/search_space.hpp"

namespace sparsesmith {

/// A Gaussian process over one family's points, which predicts a pool of candidates all at once.
///
/// Two points covary as exp(-sum of weight x distance), over several distances for each parameter: whether
/// the values differ, how far apart their ranks are, and whether just one is a power of two. The cost
/// model's estimates give one more. The weights are learned, so it finds which parameters matter.
class GaussianProcess {
 public:
  explicit GaussianProcess(const Branch& branch);

  /// Gives the candidate's number. `log_estimate` is from the cost model, or 0.
  std::size_t add_candidate(const Point& point, double log_estimate);

  /// Adds a candidate to those observed. This narrows the prediction before any value is known.
  void observe(std::size_t candidate);
  const std::vector<std::size_t>& observed() const { return observed_; }

  /// Fits the weights to these candidates' values, and then observes exactly `keep`.
  void refit(const std::vector<std::size_t>& measured, const std::vector<double>& values,
             const std::vector<std::size_t>& keep);

  struct Prediction {
    std::vector<float> mean, deviation;
  };

  /// Predicts every candidate, given a value for each observed one. NaN stands for a value that is not in
  /// yet.
  Prediction predict(const std::vector<double>& values) const;

 private:
  struct Distance {
    std::size_t parameter;
    std::vector<float> table;  ///< By rank and rank.
    double prior;              ///< The logarithm of the weight, before any data.
  };

  double distance(std::size_t feature, std::size_t a, std::size_t b) const;
  double covariance(std::size_t a, std::size_t b) const;
  double noise() const;
  void tabulate();
  std::vector<double> likelihood_gradient(const std::vector<std::size_t>& measured,
                                          const std::vector<double>& values) const;

  std::vector<std::size_t> sizes_;  ///< Values of each parameter.
  std::vector<Distance> distances_;
  std::vector<double> priors_, log_weights_;  ///< They cover the distances, the estimate and the noise.
  std::vector<std::vector<float>> factors_;   ///< Each parameter's part of the covariance, by rank and rank.

  std::vector<std::vector<std::uint16_t>> ranks_;  ///< By parameter and candidate.
  std::vector<float> log_estimates_;
  bool has_estimates_ = false;

  std::vector<std::size_t> observed_;
  /// With L the Cholesky factor of the observed points' covariance: row i of L^-1 times their covariance
  /// with each candidate. An observation adds one row, and L itself is the observed candidates' columns.
  std::vector<std::vector<float>> rows_;
  std::vector<double> pivots_;
  std::vector<float> variances_;
};

}  // namespace sparsesmith
