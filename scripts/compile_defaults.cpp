// Compiles the default kernels of the presets and of a training step for each architecture that an NVRTC can
// target, and fails if one does not compile or needs local memory. scripts/check_compilers runs it;
// SPARSESMITH_NVRTC names the compiler.
//
// usage: compile_defaults [PRESET...]
#include <atomic>
#include <cstdio>

#include "cli/default_kernels.hpp"
#include "cli/selection.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "jit/nvrtc.hpp"
#include "workload/presets.hpp"

namespace sparsesmith {
namespace {

/// The two warnings that are suppressed, on unused names and unreachable loops, would only bury a spill's.
const std::vector<const char*> strict_flags{
    "--ptxas-options=--warn-on-spills", "--ptxas-options=--warn-on-local-memory-usage",
    "--ptxas-options=--warning-as-error", "--diag-suppress=177", "--diag-suppress=128"};

/// Gives the number of kernels that fail.
int compile_all(const Nvrtc& nvrtc, const Platform& platform, const DeviceInfo& device,
                const std::vector<Workload>& workloads) {
  const auto kernels = cli::default_kernels(platform, device, workloads);
  std::atomic<int> failures = 0;
  parallel_for(std::ssize(kernels), usable_cores(), [&](std::int64_t i) {
    const auto& [source, user] = kernels[static_cast<std::size_t>(i)];
    try {
      nvrtc.compile(platform.sources->expand(source), strict_flags);
    } catch (const Error& error) {
      ++failures;
      cli::print(text("sm_{}: {}\n{}\n", device.architecture, user, error.what()));
    }
  });
  cli::print(text("{}, sm_{}: {} kernels, {} failed\n", nvrtc.version(), device.architecture, kernels.size(),
                  failures.load()));
  return failures;
}

int check(std::vector<std::string> names) {
  if (names.empty()) {
    for (const Preset& preset : presets()) names.push_back(preset.name);
  }
  const Settings settings;
  const Platform platform = real_platform(settings);
  std::vector<Workload> workloads = cli::named_workloads({.presets = names}, Log(LogLevel::warn));
  std::ranges::copy(step_workloads(), std::back_inserter(workloads));
  const Nvrtc for_oldest_card({settings.nvrtc_places}, cli::common_cards().front().architecture);
  int failures = 0;
  for (const DeviceInfo& device : cli::common_cards()) {
    try {
      failures +=
          compile_all(Nvrtc({{for_oldest_card.path()}}, device.architecture), platform, device, workloads);
    } catch (const Error& error) {
      if (error.kind() != Failure::unavailable) throw;
      cli::print(text("{} cannot target sm_{}\n", for_oldest_card.version(), device.architecture));
    }
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace sparsesmith

int main(int argc, char** argv) {
  try {
    return sparsesmith::check({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
