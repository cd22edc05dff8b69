#include "core/text.hpp"
#include "report/formats.hpp"
#include "report/table.hpp"

namespace sparsesmith {

std::string text_report(const std::vector<Result>& results) {
  std::string report;
  for (const Result& result : results) {
    report += text("{} {}\n", printable(title_of(result.run)), name_of(result.run.problem.direction));
    if (result.winner)
      report += text("  {} {}\n", time_text(result.winner->timing.time_us), printable(result.winner->config));
  }
  return report;
}

}  // namespace sparsesmith
