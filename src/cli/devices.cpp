#include "cli/commands.hpp"
#include "core/error.hpp"
#include "report/table.hpp"

namespace sparsesmith::cli {

int devices_command(const Invocation& invocation) {
  Table table({"device", "name", ">processors", "architecture", ">memory", ">shared/block", "driver"});
  const auto add = [&](int ordinal, const DeviceInfo& info) {
    const bool gpu = info.kind == DeviceKind::cuda;
    table.add({device_label(ordinal), info.name, std::to_string(info.processors),
               gpu ? text("sm_{}", info.architecture) : "-",
               text("{:.0f} GB", static_cast<double>(info.memory_bytes) / (1 << 30)),
               gpu ? text("{} KB", info.shared_bytes_per_block >> 10) : "-", gpu ? info.driver : "-"});
  };
  try {
    int ordinal = 0;
    for (const DeviceInfo& gpu : invocation.platform.list_gpus()) add(ordinal++, gpu);
  } catch (const Error& error) {
    invocation.log(LogLevel::warn, text("No GPU: {}", error.what()));
  }
  add(cpu_ordinal, invocation.platform.describe(cpu_ordinal));
  print(table.text());
  return 0;
}

}  // namespace sparsesmith::cli
