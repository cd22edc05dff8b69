// From flags to the devices and workloads that a command works on.
#pragma once

#include <string_view>
#include <vector>

#include "cli/commands.hpp"
#include "cli/problem_flags.hpp"
#include "db/store.hpp"

namespace sparsesmith::cli {

/// `all` gives one GPU of each model. With no GPU and no demand for one, says so and gives the CPU.
std::vector<int> selected_devices(const Invocation& invocation);

/// Throws if a workload is past a limit of the device's kernels, before any of its memory is allocated.
void require_runnable(const Platform& platform, const DeviceInfo& device,
                      const std::vector<Workload>& workloads);

/// The headline preset on a GPU, and a small one on the CPU.
std::vector<Workload> fallback_workloads(const DeviceInfo& device);

/// A workload that has no sample gets the one that the cache keeps for it on the device with this key, if
/// any.
Workload with_kept_sample(Workload workload, const Store& store, const std::string& device, const Log& log);

/// The problems that have a winner on a device, with generated indices.
std::vector<Workload> tuned_workloads(const Store& store, const DeviceInfo& device);

/// Calls `inspect` for each selected device and each named workload; with none named, for each that has been
/// tuned there, or else the fallback.
void for_each_selected(
    const Invocation& invocation,
    const std::function<void(Device&, const std::vector<Winner>&, const Workload&)>& inspect);

}  // namespace sparsesmith::cli
