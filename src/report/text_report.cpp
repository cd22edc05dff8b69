#include "core/text.hpp"
#include "report/formats.hpp"
#include "report/tables.hpp"

namespace sparsesmith {

std::string text_report(const Report& report) {
  std::string page = report.results.empty() ? report.why_empty + '\n' : "";
  for (const std::span<const Result> passes : by_problem(report)) {
    page += printable(title_of(passes.front().run)) + '\n';
    for (const auto& [name, value] : circumstances_of(passes.front().run))
      page += text("  {}: {}\n", name, printable(value));
    page += '\n' + summary_table(passes).text();
    for (const Result& result : passes) {
      page += text("\n{}: {}\n", name_of(result.run.problem.direction),
                   result.winner ? printable(result.winner->config) : "");
      for (const auto& [mark, sentence] : result.marks()) page += text("{}: {}\n", mark, printable(sentence));
      if (const Bandwidth bandwidth = bandwidth_of(result); bandwidth.floor_us > 0)
        page += text("{} of table rows; the ceilings allow {}\n", bandwidth_text(bandwidth.gathered),
                     time_text(bandwidth.floor_us));
      page += family_table(result).text();
    }
    page += '\n';
  }
  if (!report.live.empty()) page += "Timed in trainers\n" + live_table(report).text();
  for (const std::string& note : drift_notes(report)) page += note + '\n';
  return page;
}

}  // namespace sparsesmith
