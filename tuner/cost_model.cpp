#include "tuner/cost_model.hpp"

#include <algorithm>
#include <cmath>

namespace sparsesmith {
namespace {

// Bytes a microsecond for each multiprocessor, from an H200. Only their ratios matter.
constexpr double on_chip_rate = 240e3, l2_rate = 68e3, memory_rate = 30e3, atomic_rate = 22e3;
constexpr double launch_us = 3;

/// The share of the device's throughput that a step can reach with the threads that it keeps resident.
double utilisation(const Step& step, const Target& target) {
  const DeviceInfo& device = target.device;
  const double threads = step.kernel.threads;
  constexpr double registers = 65536, most_blocks = 32, threads_to_saturate = 768;
  double resident = std::min(
      {most_blocks, device.threads_per_processor / threads, registers / (threads * step.traffic.registers)});
  if (step.shared_bytes > 0)
    resident = std::min(resident, static_cast<double>(device.shared_bytes_per_block) /
                                      static_cast<double>(step.shared_bytes));
  resident = std::max(1.0, std::floor(resident));
  const double blocks_each =
      static_cast<double>(step.blocks.at(target.problem.most_rows())) / device.processors;
  const double last_wave_fill = blocks_each / std::ceil(blocks_each);
  return last_wave_fill *
         std::sqrt(std::min(1.0, std::min(resident, std::ceil(blocks_each)) * threads / threads_to_saturate));
}

}  // namespace

double estimate_us(const Plan& plan, const Target& target) {
  double total = 0;
  for (const Step& step : plan.steps) {
    const Traffic& bytes = step.traffic;
    // The paths overlap, but never perfectly.
    const double busy = std::hypot(std::hypot(bytes.on_chip / on_chip_rate, bytes.l2 / l2_rate),
                                   std::hypot(bytes.memory / memory_rate, bytes.atomic / atomic_rate));
    if (busy > 0) total += busy / target.device.processors / utilisation(step, target);
  }
  return total > 0 ? total + launch_us * static_cast<double>(plan.steps.size()) : 0;
}

}  // namespace sparsesmith
