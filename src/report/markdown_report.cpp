#include "core/text.hpp"
#include "report/formats.hpp"
#include "report/tables.hpp"

namespace sparsesmith {

std::string markdown_report(const Report& report) {
  std::string page = "## sparsesmith results\n\n";
  if (report.results.empty()) page += report.why_empty + "\n\n";
  for (const std::span<const Result> passes : by_problem(report)) {
    const Run& run = passes.front().run;
    page += text("### {}\n\nOn {}.\n\n{}\n", markdown_text(title_of(run)), markdown_text(run.device),
                 summary_table(passes).markdown());
    for (const Result& result : passes) {
      for (const auto& [mark, sentence] : result.marks())
        page +=
            text("**{}, {}:** {}\n\n", name_of(result.run.problem.direction), mark, markdown_text(sentence));
    }
    page += "<details><summary>Winners, families and set-up</summary>\n\n";
    for (const Result& result : passes) {
      page += text("**{}:** {}", name_of(result.run.problem.direction),
                   result.winner ? markdown_text(result.winner->config) : "");
      if (const Bandwidth bandwidth = bandwidth_of(result); bandwidth.floor_us > 0)
        page += text(". {} of table rows; the ceilings allow {}.", bandwidth_text(bandwidth.gathered),
                     time_text(bandwidth.floor_us));
      page += "\n\n" + family_table(result).markdown() + '\n';
    }
    for (const auto& [name, value] : circumstances_of(run))
      page += text("- {}: {}\n", name, markdown_text(value));
    page += "\n</details>\n\n";
  }
  if (!report.live.empty()) page += "### Timed in trainers\n\n" + live_table(report).markdown();
  for (const std::string& note : drift_notes(report)) page += '\n' + markdown_text(note) + '\n';
  return page;
}

}  // namespace sparsesmith
