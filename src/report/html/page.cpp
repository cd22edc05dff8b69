#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "report/formats.hpp"
#include "report/html/charts.hpp"
#include "report/html/overview.hpp"
#include "report/html/style.hpp"
#include "report/tables.hpp"

namespace sparsesmith {
namespace {

/// Past these sizes the page only counts the problems that it leaves out.
constexpr std::size_t most_summarised = 1500, most_detail_bytes = 2'500'000;

/// Stored text has no bound of its own.
std::string brief(std::string_view untrusted, std::size_t longest = 600, bool keep_newlines = false) {
  return html_text(untrusted.substr(0, longest), keep_newlines) + (untrusted.size() > longest ? " ..." : "");
}

std::string fact_list(const std::vector<std::pair<std::string, std::string>>& facts) {
  std::string list = "<dl>";
  for (const auto& [name, value] : facts)
    list += text("<div><dt>{}</dt><dd>{}</dd></div>", name, brief(value));
  return list + "</dl>\n";
}

std::string heading_of(const Run& run) {
  return brief(run.preset.empty() ? std::string(run.problem.op->name())
                                  : text("{}, {}", run.preset, run.problem.op->name()));
}

std::string subheading_of(const Run& run) {
  const std::string shape = run.problem.describe(run.batch);
  return text("<small>{} on {}{}</small>", html_text(shape.substr(shape.find(' ') + 1)), brief(run.device),
              run.label.empty() ? "" : " &middot; " + brief(run.label));
}

std::string figures_of(const Result& result) {
  if (!result.winner) return "";
  const Timing& timing = result.winner->timing;
  std::vector<std::pair<std::string, std::string>> facts{
      {"time", text("{} \u00b1 {:.1f}%, {} samples", time_text(timing.time_us), 100 * timing.spread,
                    timing.samples)}};
  if (const double floor = bandwidth_of(result).floor_us; floor > 0)
    facts.emplace_back("floor",
                       text("{} ({:.0f}% of the time)", time_text(floor), 100 * floor / timing.time_us));
  if (const Trial* trial = result.winning_trial(); trial != nullptr && trial->resources.registers > 0) {
    facts.emplace_back("registers", std::to_string(trial->resources.registers));
    facts.emplace_back("shared memory",
                       text("{:.0f} KB", static_cast<double>(trial->resources.shared_bytes) / 1024));
    facts.emplace_back("occupancy", text("{:.0f}%", 100 * trial->resources.occupancy));
  }
  std::string config = brief(result.winner->config);
  for (std::size_t at = 0; (at = config.find(',', at)) != std::string::npos;) config.insert(++at, " ");
  return "<p><code>" + config + "</code></p>\n" + fact_list(facts);
}

std::string failures_of(const Result& result) {
  constexpr std::size_t most_examples = 3;
  std::map<std::string_view, std::vector<const Trial*>> by_cause;
  for (const Trial& trial : result.trials) {
    if (!trial.ok()) by_cause[name_of(trial.verdict)].push_back(&trial);
  }
  std::string page;
  for (const auto& [cause, trials] : by_cause) {
    page += text("<details><summary>{} {}: {}</summary>", trials.size(),
                 trials.front()->verdict == Verdict::spills ? "not timed" : "failed", cause);
    for (const Trial* trial : std::span(trials).first(std::min(trials.size(), most_examples)))
      page += text("<code>{}</code><pre>{}</pre>", brief(trial->config), brief(trial->log, 1000, true));
    if (trials.size() > most_examples)
      page += "<p><small>The CSV and JSON reports have the rest.</small></p>";
    page += "</details>\n";
  }
  return page;
}

std::string pass_section(const Result& result) {
  std::string page =
      result.run.problem.direction == Direction::forward ? "<h3>Forward</h3>\n" : "<h3>Backward</h3>\n";
  for (const auto& [mark, sentence] : result.marks())
    page += text("<p class=mark><b>{}.</b> {}</p>\n", mark, brief(sentence));
  page += figures_of(result) + "<div class=charts>" + html::progress_chart(result) +
          html::family_chart(result) + html::bandwidth_chart(result) + "</div>\n";
  if (const std::string charts = html::parameter_charts(result); !charts.empty()) {
    page +=
        "<h4>Each parameter's effect <small>the best trial with each value; the winner's is in "
        "colour</small></h4>\n"
        "<div class=parameters>" +
        charts + "</div>\n";
  }
  return page + failures_of(result);
}

std::string problem_section(std::span<const Result> passes, std::size_t number) {
  const Run& run = passes.front().run;
  std::string page =
      text("<section id=p{}><h2>{}. {} {}</h2>\n<div class=summary>{}</div>\n<div class=setting>{}{}</div>\n",
           number, number + 1, heading_of(run), subheading_of(run), summary_table(passes).html(),
           fact_list(circumstances_of(run)), html::skew_chart(run));
  for (const Result& result : passes) page += pass_section(result);
  return page + "</section>\n";
}

std::string live_section(const Report& report) {
  if (report.live.empty()) return "";
  std::string page = "<h2>Timed in trainers</h2>\n";
  for (const std::string& note : drift_notes(report))
    page += text("<p class=mark><b>drifted.</b> {}</p>\n", html_text(note));
  return page + live_table(report).html();
}

}  // namespace

std::string html_report(const Report& report) {
  const std::vector<std::span<const Result>> problems = by_problem(report);
  const std::size_t summarised = std::min(problems.size(), most_summarised);
  std::string details;
  std::size_t detailed = 0, trials = 0;
  for (; detailed < problems.size() && details.size() < most_detail_bytes; ++detailed)
    details += problem_section(problems[detailed], detailed);
  for (const Result& result : report.results) trials += result.trials.size();
  std::string lead = problems.empty() ? report.why_empty
                                      : text("{} problem{}, {} trials.", problems.size(),
                                             problems.size() == 1 ? "" : "s", trials);
  if (const auto& all = report.results; !all.empty() && std::ranges::all_of(all, [&](const Result& r) {
        return r.run.device == all[0].run.device;
      }))
    lead += text(" All are on {}.", all[0].run.device.substr(0, 200));
  if (std::min(detailed, summarised) < problems.size())
    lead += text(" This page lists {} and charts {} of them; filter the report to see others.", summarised,
                 detailed);
  return text(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>sparsesmith results</title><style>{}</style></head><body>
<h1>sparsesmith results</h1><p class=lead>{}</p>
{}{}{}</body></html>
)",
              html::style_sheet, html_text(lead),
              html::overview(std::span(problems).first(summarised), report.live, detailed),
              live_section(report), details);
}

}  // namespace sparsesmith
