#include "cli/commands.hpp"
#include "report/formats.hpp"

namespace sparsesmith::cli {

int report_command(const Invocation& invocation) {
  const auto results = collect_results(Store(invocation.settings.db_path, invocation.read_access()));
  print(invocation.options.format == "json" ? json_report(results) : text_report(results));
  return 0;
}

}  // namespace sparsesmith::cli
