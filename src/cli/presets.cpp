#include "workload/presets.hpp"

#include "cli/commands.hpp"
#include "core/text.hpp"
#include "report/table.hpp"

namespace sparsesmith::cli {

int presets_command(const Invocation&) {
  Table table({"preset", "operation", ">inputs", ">width", ">max-active", ">index rows", "who trains it"});
  for (const Preset& preset : presets()) {
    table.add({preset.name,
               text("{}{}", name_of(preset.op), preset.parts == TableParts{} ? "" : " and composed"),
               std::to_string(preset.inputs), std::to_string(preset.width), std::to_string(preset.max_active),
               std::to_string(preset.index_rows), preset.users});
  }
  print(table.text());
  return 0;
}

}  // namespace sparsesmith::cli
