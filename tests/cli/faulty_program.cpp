// The program, with one more family, whose forward candidates misbehave in the ways that FAULTS lists.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <utility>

#include "cli/commands.hpp"
#include "core/error.hpp"
#include "core/registry.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/cuda_device.hpp"
#include "kernels/nnue/layer/problem.hpp"

namespace sparsesmith {
namespace {

constexpr const char* gpu_faults = R"(
#include "kernels/common/primitives.cuh"
#include "kernels/nnue/layer/args.h"
namespace sparsesmith {
template <class P> __device__ void crash(const LayerArgs& args) { *reinterpret_cast<volatile int*>(args.rows * 4LL) = 1; }
template <class P> __device__ void hang(const LayerArgs& args) {
  // Far longer than any test's timeout, but it does end: a shared GPU must not be left spinning.
  for (const long long start = clock64(); clock64() - start < 30'000'000'000LL;) __nanosleep(1000);
}
template <class P> __device__ void idle(const LayerArgs&) {}
})";

[[noreturn]] void sleep_for_ever() {
  for (;;) pause();
}

void stop_once(bool with_supervisor) {
  static bool has_stopped = false;
  if (std::exchange(has_stopped, true)) return;
  std::fprintf(stderr, "stopping %d\n", getpid());
  usleep(100'000);  // The supervisor must first have heard that this candidate is running.
  if (with_supervisor) kill(getppid(), SIGSTOP);
  std::raise(SIGSTOP);
}

class Faulty final : public LayerFamily {
 public:
  std::string_view name() const override { return "faulty"; }
  bool supports(const LayerTarget& target) const override {
    return target.problem.direction == Direction::forward;
  }
  int priority(const LayerTarget&) const override { return -1; }
  Config guess(const LayerTarget&) const override { return Config("faulty"); }
  Space space(const LayerTarget&) const override {
    return Space().choices("fault", split(process_environment("FAULTS").value_or("idle"), ','));
  }

  /// A sound plan, and then the fault. `idle` is the fault alone: as fast as can be, and wrong.
  Plan plan(const LayerTarget& target, const Config& config) const override {
    const std::string fault = config.values().at("fault");
    Plan plan = fault == "idle"
                    ? Plan{}
                    : Catalog({target.problem, target.device}, all_families()).guesses().front().plan;
    const auto on_host = [fault](const Args& given, std::int64_t) {
      const auto& args = args_as<LayerArgs>(given);
      if (fault == "crash") std::raise(SIGSEGV);
      if (fault == "hang") sleep_for_ever();
      if (fault.starts_with("stop_")) stop_once(fault == "stop_both");
      if (fault == "nan") *elements<float>(args.out) = std::numeric_limits<float>::quiet_NaN();
      if (fault == "overrun") elements<float>(args.out)[-1] = 0;
      if (fault == "vandal") std::fill_n(elements<float>(args.bias), 4, *elements<float>(args.out) = 1e6F);
    };
    plan.steps.push_back(
        {.kernel = {fault, {"faults.cuh"}, {}, "LayerArgs"}, .blocks = {1}, .host = on_host});
    return plan;
  }
};

class FaultyCpu final : public CpuDevice {
 public:
  Binary compile(const Kernel& kernel) override {
    if (kernel.name == "compile_hang") sleep_for_ever();
    if (kernel.name == "compile_crash") std::abort();
    return {};
  }
};

Platform faulty_platform(const Settings& settings) {
  static const Faulty family;
  static Sources sources = kernel_sources();
  sources.files["faults.cuh"] = gpu_faults;
  Platform platform = real_platform(settings);
  platform.families.push_back(&family);
  platform.sources = &sources;
  platform.open_device = [places = settings.nvrtc_places](int ordinal) -> std::unique_ptr<Device> {
    if (ordinal == cpu_ordinal) return std::make_unique<FaultyCpu>();
    return open_cuda_device(ordinal, sources, places);
  };
  if (const auto models = process_environment("FAKE_GPUS")) {
    // CPUs under other names, for choosing among devices.
    std::vector<DeviceInfo> gpus;
    for (const std::string& name : split(*models, ',')) gpus.emplace_back(describe_cpu()).name = name;
    platform.list_gpus = [gpus] { return gpus; };
    platform.open_device = [gpus](int ordinal) {
      return std::make_unique<CpuDevice>(gpus.at(static_cast<std::size_t>(ordinal)));
    };
  }
  return platform;
}

}  // namespace
}  // namespace sparsesmith

int main(int argc, char** argv) {
  return sparsesmith::cli::run({argv + 1, argv + argc}, sparsesmith::faulty_platform);
}
