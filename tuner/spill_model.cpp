#include "tuner/spill_model.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace sparsesmith {
namespace {

// These were fitted to 3,200 compiles of the presets' candidates for sm_90. Deviations are of the logarithm.
constexpr double need_over_estimate = 0.9;
constexpr double offset_deviation = 0.25, estimate_deviation = 0.3, constant_deviation = 0.12, noise = 0.08;
/// A compiler with registers to spare uses more than the kernel needs, up to this many times.
constexpr double most_lavishness = 1.7;
constexpr double spill_tolerance = 1.22;
constexpr double most_doublings = 2;

double density(double z) {
  return std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
}

double share_below(double z) {
  return std::erfc(-z / std::numbers::sqrt2) / 2;
}

/// A flag that is set counts as one doubling.
double doublings(std::int64_t value) {
  return value > 0 ? std::log2(static_cast<double>(value)) : -1;
}

}  // namespace

int register_limit(const Kernel& kernel) {
  // Each of a multiprocessor's four schedulers has a quarter of its registers, given out eight to a thread.
  const std::int64_t warps = ceil_div(ceil_div(kernel.threads, 32) * kernel.resident_blocks, 4);
  return static_cast<int>(std::min<std::int64_t>(255, 512 / warps / 8 * 8));
}

SpillModel::Instance SpillModel::instance_of(const Step& step) {
  const Kernel& kernel = step.kernel;
  const auto [found, is_new] = templates_.try_emplace(kernel.includes() + kernel.name + '<' + kernel.policy);
  Template& model = found->second;
  if (is_new) {
    const std::size_t size = 2 + kernel.constants.size();
    model = {step, std::vector<double>(size), std::vector(size, std::vector<double>(size))};
    for (std::size_t i = 0; i < size; ++i)
      model.covariance[i][i] = std::pow(i == 0   ? offset_deviation
                                        : i == 1 ? estimate_deviation
                                                 : constant_deviation,
                                        2);
  }
  const double estimate = step.traffic.registers;
  std::vector<double> inputs{1, std::log(estimate / model.origin.traffic.registers)};
  for (const auto& [name, first] : model.origin.kernel.constants) {
    const auto own = std::ranges::find(kernel.constants, name, &Constants::value_type::first);
    // The block's size sets the limit, and hardly changes the need.
    const bool counts = own != kernel.constants.end() && name != "threads";
    inputs.push_back(
        counts ? std::clamp(doublings(own->second) - doublings(first), -most_doublings, most_doublings) : 0);
  }
  return {&model, std::move(inputs), std::log(need_over_estimate * estimate), register_limit(kernel),
          std::nullopt};
}

const std::vector<SpillModel::Instance*>& SpillModel::kernels_of(const Point& point) {
  const auto [kernels, is_new_point] = points_.try_emplace(point);
  if (!is_new_point) return kernels->second;
  for (const Step& step : space_.compiled_steps(point)) {
    const auto [instance, is_new] = instances_.try_emplace(step.kernel.source());
    if (is_new) instance->second = instance_of(step);
    kernels->second.push_back(&instance->second);
  }
  return kernels->second;
}

SpillModel::Belief SpillModel::belief_of(const Instance& kernel) {
  const auto times_inputs = [&](const std::vector<double>& row) {
    return std::inner_product(row.begin(), row.end(), kernel.inputs.begin(), 0.0);
  };
  std::vector<double> covariances(kernel.inputs.size());
  std::ranges::transform(kernel.model->covariance, covariances.begin(), times_inputs);
  const double deviation = std::sqrt(times_inputs(covariances) + noise * noise);
  return {kernel.log_prior + times_inputs(kernel.model->weights), deviation, std::move(covariances)};
}

double SpillModel::risk_of(const Instance& kernel) {
  if (kernel.spills) return *kernel.spills ? 1 : 0;
  const Belief need = belief_of(kernel);
  return share_below((need.mean - std::log(kernel.limit + 0.5)) / need.deviation);
}

double SpillModel::risk(const Point& point) {
  double all_fit = 1;
  for (const Instance* kernel : kernels_of(point)) all_fit *= 1 - risk_of(*kernel);
  return 1 - all_fit;
}

void SpillModel::bracket(Instance& kernel, double least_registers, double most_registers) {
  const Belief need = belief_of(kernel);
  const double low = (std::log(least_registers) - need.mean) / need.deviation;
  const double high = (std::log(most_registers) - need.mean) / need.deviation;
  const double mass = share_below(high) - share_below(low);
  // Far in a tail, the truncated distribution is all at its nearer end.
  double shift = low > 0 ? low : high, variance = 0;
  if (mass > 1e-9) {
    shift = (density(low) - density(high)) / mass;
    variance = 1 + (low * density(low) - high * density(high)) / mass - shift * shift;
  }
  Template& model = *kernel.model;
  for (std::size_t i = 0; i < model.weights.size(); ++i) {
    const double gain = need.covariances[i] / need.deviation;
    model.weights[i] += gain * shift;
    for (std::size_t j = 0; j < model.weights.size(); ++j)
      model.covariance[i][j] -= gain * need.covariances[j] / need.deviation * (1 - variance);
  }
}

void SpillModel::learn(const Point& point, const Resources& resources) {
  const std::vector<Instance*>& kernels = kernels_of(point);
  if (resources.registers == 0 || kernels.empty()) return;
  if (resources.local_bytes > 0) {
    Instance& suspect =
        **std::ranges::max_element(kernels, {}, [](const Instance* own) { return risk_of(*own); });
    if (suspect.spills) return;
    const double need = suspect.limit + resources.local_bytes / 4.0;
    bracket(suspect, std::max(suspect.limit + 0.5, need / spill_tolerance), need * spill_tolerance);
    suspect.spills = true;
    return;
  }
  const Instance* hungriest =
      *std::ranges::max_element(kernels, {}, [](const Instance* own) { return belief_of(*own).mean; });
  for (Instance* kernel : kernels) {
    if (kernel->spills == false) continue;
    const double most = std::min(kernel->limit, resources.registers) + 0.5;
    bracket(*kernel, kernel == hungriest ? most / most_lavishness : 1, most);
    kernel->spills = false;
  }
}

}  // namespace sparsesmith
