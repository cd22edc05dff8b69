#include "tuner/gaussian_process.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/text.hpp"

namespace sparsesmith {
namespace {

using Matrix = std::vector<std::vector<double>>;

/// Inverts a symmetric positive definite matrix, by Gauss-Jordan elimination in place.
Matrix inverse(Matrix m) {
  const std::size_t n = m.size();
  for (std::size_t k = 0; k < n; ++k) {
    const double pivot = 1 / m[k][k];
    m[k][k] = 1;
    for (double& entry : m[k]) entry *= pivot;
    for (std::size_t i = 0; i < n; ++i) {
      if (i == k) continue;
      const double factor = std::exchange(m[i][k], 0);
      for (std::size_t j = 0; j < n; ++j) m[i][j] -= factor * m[k][j];
    }
  }
  return m;
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

bool is_power_of_two(const std::string& value) {
  const std::int64_t number = parse_integer(value).value_or(0);
  return number <= 0 || std::has_single_bit(static_cast<std::uint64_t>(number));
}

}  // namespace

GaussianProcess::GaussianProcess(const Branch& branch) : ranks_(branch.parameters.size()) {
  for (const Parameter& parameter : branch.parameters) {
    const std::vector<std::string>& values = parameter.values;
    const std::size_t size = sizes_.emplace_back(values.size());
    const auto add = [&](double weight, auto between) {
      Distance distance{
          sizes_.size() - 1, {}, std::log(parameter.level == Level::fine ? weight / 2 : weight)};
      for (std::size_t cell = 0; cell < size * size; ++cell)
        distance.table.push_back(static_cast<float>(between(cell / size, cell % size)));
      if (std::ranges::max(distance.table) > 0) distances_.push_back(std::move(distance));
    };
    const bool ordered = size > 2 && parse_integer(values.back().substr(0, 1)).has_value();
    add(ordered ? 0.04 : 0.18, [](std::size_t a, std::size_t b) { return a != b; });
    if (!ordered) continue;
    // Any power up to 2 gives a valid covariance, and one near 2 expects speed to change smoothly with rank.
    add(0.37, [&](std::size_t a, std::size_t b) {
      const double apart = std::abs(static_cast<double>(a) - static_cast<double>(b));
      return std::pow(apart / static_cast<double>(size - 1), 1.8);
    });
    add(0.23, [&](std::size_t a, std::size_t b) {
      return is_power_of_two(values[a]) != is_power_of_two(values[b]);
    });
  }
  for (const Distance& distance : distances_) priors_.push_back(distance.prior);
  priors_.insert(priors_.end(), {std::log(0.5), std::log(0.025)});
  log_weights_ = priors_;
  tabulate();
}

double GaussianProcess::noise() const {
  return 1e-4 + std::exp(log_weights_.back());
}

void GaussianProcess::tabulate() {
  factors_.clear();
  for (const std::size_t size : sizes_) factors_.emplace_back(size * size, 1.0F);
  for (std::size_t f = 0; f < distances_.size(); ++f) {
    const auto weight = static_cast<float>(std::exp(log_weights_[f]));
    std::vector<float>& factor = factors_[distances_[f].parameter];
    for (std::size_t cell = 0; cell < factor.size(); ++cell)
      factor[cell] *= std::exp(-weight * distances_[f].table[cell]);
  }
}

double GaussianProcess::distance(std::size_t feature, std::size_t a, std::size_t b) const {
  if (feature == distances_.size()) return std::abs(log_estimates_[a] - log_estimates_[b]);
  const std::size_t p = distances_[feature].parameter;
  return distances_[feature].table[ranks_[p][a] * sizes_[p] + ranks_[p][b]];
}

double GaussianProcess::covariance(std::size_t a, std::size_t b) const {
  double product =
      has_estimates_
          ? std::exp(-std::exp(log_weights_[distances_.size()]) * distance(distances_.size(), a, b))
          : 1;
  for (std::size_t p = 0; p < sizes_.size(); ++p)
    product *= factors_[p][ranks_[p][a] * sizes_[p] + ranks_[p][b]];
  return product;
}

std::size_t GaussianProcess::add_candidate(const Point& point, double log_estimate) {
  const std::size_t candidate = variances_.size();
  for (std::size_t p = 0; p < sizes_.size(); ++p) ranks_[p].push_back(point.ranks[p]);
  log_estimates_.push_back(static_cast<float>(log_estimate));
  has_estimates_ |= log_estimate != 0;
  // Forward substitution, by columns of L so that each step stays within one row.
  std::vector<double> left(observed_.size());
  for (std::size_t i = 0; i < left.size(); ++i) left[i] = covariance(observed_[i], candidate);
  double variance = 1;
  for (std::size_t i = 0; i < left.size(); ++i) {
    const double entry = left[i] / pivots_[i];
    for (std::size_t later = i + 1; later < left.size(); ++later)
      left[later] -= rows_[i][observed_[later]] * entry;
    rows_[i].push_back(static_cast<float>(entry));
    variance -= entry * entry;
  }
  variances_.push_back(static_cast<float>(variance));
  return candidate;
}

void GaussianProcess::observe(std::size_t candidate) {
  const std::size_t count = variances_.size();
  std::vector<float> row(count, 1);
  for (std::size_t p = 0; p < sizes_.size(); ++p) {
    if (sizes_[p] == 1) continue;
    const float* factor = &factors_[p][ranks_[p][candidate] * sizes_[p]];
    for (std::size_t c = 0; c < count; ++c) row[c] *= factor[ranks_[p][c]];
  }
  const auto weight = static_cast<float>(std::exp(log_weights_[distances_.size()]));
  for (std::size_t c = 0; c < count && has_estimates_; ++c) {
    row[c] *= std::exp(-weight * std::abs(log_estimates_[c] - log_estimates_[candidate]));
  }
  for (const std::vector<float>& earlier : rows_) {
    const float shared = earlier[candidate];
    for (std::size_t c = 0; c < count; ++c) row[c] -= shared * earlier[c];
  }
  const double pivot = std::sqrt(std::max(0.0F, variances_[candidate]) + noise());
  for (std::size_t c = 0; c < count; ++c) {
    row[c] /= static_cast<float>(pivot);
    variances_[c] -= row[c] * row[c];
  }
  observed_.push_back(candidate);
  pivots_.push_back(pivot);
  rows_.push_back(std::move(row));
}

/// The process's mean and scale are set to their most likely values, in closed form.
std::vector<double> GaussianProcess::likelihood_gradient(const std::vector<std::size_t>& measured,
                                                         const std::vector<double>& values) const {
  const std::size_t n = measured.size();
  Matrix k(n, std::vector<double>(n));
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t j = 0; j < i; ++j) k[i][j] = k[j][i] = covariance(measured[i], measured[j]);
    k[i][i] = 1 + noise();
  }
  const Matrix precision = inverse(k);
  std::vector<double> row_sums(n), alpha(n);
  for (std::size_t i = 0; i < n; ++i)
    row_sums[i] = std::accumulate(precision[i].begin(), precision[i].end(), 0.0);
  const double mean = dot(row_sums, values) / std::accumulate(row_sums.begin(), row_sums.end(), 0.0);
  for (std::size_t i = 0; i < n; ++i) alpha[i] = dot(precision[i], values) - mean * row_sums[i];
  const double scale = std::max(1e-12, dot(alpha, values) / static_cast<double>(n));

  std::vector<double> gradient(log_weights_.size());
  for (std::size_t i = 0; i < n; ++i) {
    gradient.back() += (alpha[i] * alpha[i] / scale - precision[i][i]) / 2;
    for (std::size_t j = 0; j < i; ++j) {
      const double pull = (alpha[i] * alpha[j] / scale - precision[i][j]) * k[i][j];
      for (std::size_t f = 0; f <= distances_.size(); ++f)
        gradient[f] -= pull * distance(f, measured[i], measured[j]);
    }
  }
  for (std::size_t f = 0; f < gradient.size(); ++f) gradient[f] *= std::exp(log_weights_[f]);
  return gradient;
}

void GaussianProcess::refit(const std::vector<std::size_t>& measured, const std::vector<double>& values,
                            const std::vector<std::size_t>& keep) {
  // Resilient propagation from the last weights: it needs only the gradient's signs, and no line search.
  constexpr int steps = 8;
  constexpr double prior_variance = 0.85;
  std::vector<double> strides(log_weights_.size(), 0.2), last(log_weights_.size());
  for (int step = 0; step < steps; ++step) {
    const std::vector<double> gradient = likelihood_gradient(measured, values);
    for (std::size_t f = 0; f < gradient.size(); ++f) {
      const double slope = gradient[f] - (log_weights_[f] - priors_[f]) / prior_variance;
      strides[f] *= slope * last[f] < 0 ? 0.5 : 1.1;
      if (slope != 0) log_weights_[f] += std::copysign(strides[f], slope);
      last[f] = slope;
    }
    tabulate();
  }
  observed_.clear();
  pivots_.clear();
  rows_.clear();
  std::ranges::fill(variances_, 1.0F);
  for (const std::size_t candidate : keep) observe(candidate);
}

GaussianProcess::Prediction GaussianProcess::predict(const std::vector<double>& values) const {
  const std::size_t n = observed_.size();
  // L^-1 times the values and times ones. A missing value is taken to be just what is expected of it,
  // which makes its entry 0 in both.
  std::vector<double> whitened = values, ones(n, 1);
  double known = 0;
  for (std::size_t i = 0; i < n; ++i) {
    const bool missing = std::isnan(values[i]);
    known += missing ? 0 : 1;
    whitened[i] = missing ? 0 : whitened[i] / pivots_[i];
    ones[i] = missing ? 0 : ones[i] / pivots_[i];
    for (std::size_t later = i + 1; later < n; ++later) {
      whitened[later] -= rows_[i][observed_[later]] * whitened[i];
      ones[later] -= rows_[i][observed_[later]] * ones[i];
    }
  }
  const double mean = known == 0 ? 0 : dot(ones, whitened) / dot(ones, ones);
  for (std::size_t i = 0; i < n; ++i) whitened[i] -= mean * ones[i];
  // With few values, their own scatter says little; one imagined observation keeps the scale from vanishing.
  const double scale = std::sqrt((dot(whitened, whitened) + 0.05) / (known + 1));

  Prediction prediction{std::vector<float>(variances_.size(), static_cast<float>(mean)), variances_};
  for (std::size_t i = 0; i < n; ++i) {
    const auto weight = static_cast<float>(whitened[i]);
    for (std::size_t c = 0; c < variances_.size(); ++c) prediction.mean[c] += weight * rows_[i][c];
  }
  for (float& deviation : prediction.deviation)
    deviation = static_cast<float>(scale) * std::sqrt(std::max(deviation, 1e-8F));
  return prediction;
}

}  // namespace sparsesmith
