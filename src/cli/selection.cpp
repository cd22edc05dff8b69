#include "cli/selection.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "workload/presets.hpp"
#include "workload/sample.hpp"

namespace sparsesmith::cli {

std::vector<int> selected_devices(const Invocation& invocation) {
  const std::string& name = invocation.options.device;
  if (name == "cpu") return {cpu_ordinal};
  if (!name.empty() && name != "all") {
    const auto ordinal = name == "cuda"              ? 0
                         : name.starts_with("cuda:") ? parse_integer(name.substr(5)).value_or(-1)
                                                     : -1;
    require(ordinal >= 0 && ordinal < 1024, "--device is '{}'; use cuda, cuda:N, cpu or all", excerpt(name));
    invocation.platform.describe(static_cast<int>(ordinal));
    return {static_cast<int>(ordinal)};
  }
  std::vector<DeviceInfo> gpus;
  try {
    gpus = invocation.platform.list_gpus();
  } catch (const Error& error) {
    invocation.log(
        LogLevel::warn,
        text("No GPU: {}. Using the CPU instead; its results say nothing about a GPU.", error.what()));
    return {cpu_ordinal};
  }
  std::vector<int> ordinals;
  std::set<std::string> models;
  for (std::size_t i = 0; i < (name == "all" ? gpus.size() : 1); ++i) {
    if (models.insert(gpus[i].key()).second) ordinals.push_back(static_cast<int>(i));
  }
  return ordinals;
}

void require_runnable(const Platform& platform, const DeviceInfo& device,
                      const std::vector<Workload>& workloads) {
  for (const Workload& workload : workloads) {
    for (const Direction direction : workload.problem.directions())
      platform.catalog(workload.problem.facing(direction), device).guesses();
  }
}

std::vector<Workload> fallback_workloads(const DeviceInfo& device) {
  const std::string_view preset = device.kind == DeviceKind::cuda ? headline_preset : small_preset;
  return named_workloads({.presets = {std::string(preset)}}, Log(LogLevel::error));
}

Workload with_kept_sample(Workload workload, const Store& store, const std::string& device, const Log& log) {
  const std::string packed = workload.sample ? "" : store.sample_of(device, workload.problem);
  if (packed.empty()) return workload;
  try {
    auto rows = std::make_shared<IndexRows>(unpack_rows(packed));
    require(rows->rows() > 0, "it is empty");
    require_sample_fits(*rows, workload.problem);
    workload.sample = rows;
    workload.sample_is_kept = true;
  } catch (const Error& error) {
    log(LogLevel::warn, text("the sample kept for {} is damaged ({}); using generated indices",
                             workload.title(), error.what()));
  }
  return workload;
}

std::vector<Workload> tuned_workloads(const Store& store, const DeviceInfo& device) {
  std::vector<Workload> workloads;
  std::set<std::string> seen;
  for (const Winner& winner : store.winners()) {
    const Run& run = winner.run;
    if (run.device == device.key() && seen.insert(run.problem.facing(Direction::forward).key()).second) {
      workloads.push_back(
          workload_of(run.problem, std::clamp<std::int64_t>(run.batch, 1, run.problem.bucket)));
    }
  }
  return workloads;
}

void for_each_selected(
    const Invocation& invocation,
    const std::function<void(Device&, const std::vector<Winner>&, const Workload&)>& inspect) {
  const std::vector<Workload> named = invocation.named_workloads();
  const Store store = invocation.caches(invocation.read_access());
  for (const int ordinal : selected_devices(invocation)) {
    const std::unique_ptr<Device> device = invocation.platform.open_device(ordinal);
    device->require_compiler();
    std::vector<Workload> workloads = named.empty() ? tuned_workloads(store, device->info()) : named;
    if (workloads.empty()) workloads = fallback_workloads(device->info());
    require_runnable(invocation.platform, device->info(), workloads);
    for (const Workload& workload : workloads) inspect(*device, store.winners(), workload);
  }
}

}  // namespace sparsesmith::cli
