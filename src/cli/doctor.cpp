#include <unistd.h>

#include <filesystem>
#include <set>

#include "cli/default_kernels.hpp"
#include "cli/selection.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "cuda/cuda_device.hpp"
#include "tuning/inspection.hpp"
#include "workload/presets.hpp"

namespace sparsesmith::cli {
namespace {

/// Prints one finding. A failure counts against the exit status only if the part is `needed`.
bool examine(std::string_view part, bool needed, const std::function<std::string()>& check) {
  try {
    print(text("{:7}  {:8}  {}\n", "ok", part, check()));
    return true;
  } catch (const Error& error) {
    print(text("{:7}  {:8}  {}\n", needed ? "PROBLEM" : "absent", part, error.what()));
    return !needed;
  }
}

std::string describe_cache(const Invocation& invocation) {
  const Store store = invocation.caches(invocation.read_access());
  std::error_code ignored;
  std::filesystem::path existing = std::filesystem::absolute(store.path(), ignored);
  while (!std::filesystem::exists(existing, ignored) && existing.has_relative_path())
    existing = existing.parent_path();
  return text("{}: {} winners, {} misses, mode {}{}", store.path(), store.winners().size(),
              store.misses().size(), name_of(invocation.settings.mode),
              access(existing.c_str(), W_OK) == 0 ? "" : "; read-only, so tune cannot save here");
}

std::string run_small_problem(const Invocation& invocation, int ordinal, std::string_view fields) {
  Problem problem = Problem::from(fields);
  const std::unique_ptr<Device> device = invocation.platform.open_device(ordinal);
  constexpr std::int64_t batch = 1000;
  problem.validate(batch);
  Inspection inspection(invocation.platform, *device, {}, workload_of(problem, batch));
  if (const std::string wrong = inspection.verify(); !wrong.empty())
    fail(Failure::device, "{}: {}", device->info().key(), wrong);
  return text("{} ran a small problem correctly", device->info().key());
}

/// With no GPU, it compiles for the oldest card.
std::string compile_headline(const Invocation& invocation, const DeviceInfo* gpu) {
  const auto& places = invocation.settings.nvrtc_places;
  const DeviceInfo& card = gpu != nullptr ? *gpu : common_cards().front();
  const Nvrtc nvrtc(gpu != nullptr ? nvrtc_search_for_driver(places) : NvrtcSearch{places},
                    card.architecture);
  const auto kernels = default_kernels(invocation.platform, card, fallback_workloads(card));
  parallel_for(std::ssize(kernels), usable_cores(), [&](std::int64_t i) {
    nvrtc.compile(invocation.platform.sources->expand(kernels[static_cast<std::size_t>(i)].first));
  });
  return text("{} at {} compiled the {} default kernels of {} for sm_{}", nvrtc.version(), nvrtc.path(),
              kernels.size(), headline_preset, nvrtc.target());
}

}  // namespace

int doctor_command(const Invocation& invocation) {
  print(text("sparsesmith {}\n", SPARSESMITH_VERSION));
  std::vector<DeviceInfo> gpus;
  bool well = examine("driver", false, [&] {
    gpus = invocation.platform.list_gpus();
    return text("{}, {} GPU(s)", gpus.front().driver, gpus.size());
  });
  if (gpus.empty()) examine("nvrtc", false, [&] { return compile_headline(invocation, nullptr); });
  std::set<std::string> models;
  for (const DeviceInfo& gpu : gpus) {
    if (models.insert(gpu.key()).second)
      well &= examine("nvrtc", true, [&] { return compile_headline(invocation, &gpu); });
  }
  well &= examine("cache", true, [&] { return describe_cache(invocation); });
  for (int ordinal = cpu_ordinal; ordinal < std::ssize(gpus); ++ordinal) {
    well &= examine(device_label(ordinal), true, [&] {
      return run_small_problem(invocation, ordinal, "op=sparse-linear inputs=1000 width=72 max_active=16");
    });
  }
  if (!gpus.empty()) {
    constexpr const char* with_gemms = "op=embedding-linear inputs=1000 width=72 max_active=1 outputs=16";
    examine("cublas", false, [&] { return run_small_problem(invocation, 0, with_gemms); });
  }
  return well ? 0 : 1;
}

}  // namespace sparsesmith::cli
