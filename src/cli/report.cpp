#include <algorithm>
#include <array>

#include "cli/commands.hpp"
#include "core/error.hpp"
#include "report/formats.hpp"
#include "runtime/choice.hpp"

namespace sparsesmith::cli {
namespace {

struct Format {
  std::string_view name;
  std::vector<std::string_view> endings;
  std::string (*write)(const Report&);
  bool is_for_people;
};

/// T4 comes before JSON, whose ending it shares.
const std::array<Format, 6> formats{{{"text", {".txt"}, text_report, true},
                                     {"t4", {".t4", ".t4.json", "_t4.json"}, t4_report, false},
                                     {"json", {".json"}, json_report, false},
                                     {"csv", {".csv"}, csv_report, false},
                                     {"md", {".md", ".markdown"}, markdown_report, true},
                                     {"html", {".html", ".htm"}, html_report, true}}};

const Format& format_for(const Options& options) {
  const std::string &name = options.format, path = lower_case(options.output);
  for (const Format& format : formats) {
    const bool ends =
        std::ranges::any_of(format.endings, [&](std::string_view ending) { return path.ends_with(ending); });
    if (name.empty() ? ends : name == format.name) return format;
  }
  return formats.front();
}

}  // namespace

int report_command(const Invocation& invocation) {
  const Format& format = format_for(invocation.options);
  Report report = collect_report(invocation.stored_results(), invocation.filter());
  for (Result& result : report.results)
    result.stale = result.winner && !is_current(*result.winner, invocation.platform);
  if (report.results.empty() && (!format.is_for_people || !invocation.options.output.empty()))
    invocation.log(LogLevel::warn, report.why_empty);
  write_output(invocation.options.output, format.write(report));
  return 0;
}

}  // namespace sparsesmith::cli
