#include "cli/commands.hpp"
#include "core/error.hpp"
#include "report/formats.hpp"

namespace sparsesmith::cli {

int report_command(const Invocation& invocation) {
  const Options& options = invocation.options;
  const std::string format = !options.format.empty()             ? options.format
                             : options.output.ends_with(".json") ? "json"
                                                                 : "text";
  require(format == "text" || format == "json", "--format is '{}'; use text or json", excerpt(format));
  const std::vector<Result> results =
      collect_results(Store(invocation.settings.db_path, invocation.read_access()));
  write_output(options.output, format == "json" ? json_report(results) : text_report(results));
  return 0;
}

}  // namespace sparsesmith::cli
