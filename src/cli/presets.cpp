#include "workload/presets.hpp"

#include "cli/commands.hpp"
#include "core/text.hpp"
#include "report/table.hpp"

namespace sparsesmith::cli {

int presets_command(const Invocation&) {
  Table table({"preset", "operation", ">inputs", ">width", ">max-active", ">index rows", "who trains it"});
  for (const Preset& preset : presets()) {
    table.add({preset.name, preset.second_op.empty() ? preset.op : preset.op + " and " + preset.second_op,
               std::to_string(preset.inputs), std::to_string(preset.width), std::to_string(preset.max_active),
               std::to_string(preset.index_rows), preset.users});
  }
  print(table.text());
  return 0;
}

}  // namespace sparsesmith::cli
