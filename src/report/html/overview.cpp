#include "report/html/overview.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/text.hpp"
#include "report/html/svg.hpp"
#include "report/table.hpp"

namespace sparsesmith::html {
namespace {

constexpr const char* terms = R"(<dl class=terms>
<div><dt>time</dt><dd>The winner's median time on the device, for forward plus backward.</dd></div>
<div><dt>gain</dt><dd>How many times faster the winner is than the default, which runs until a problem is tuned.</dd></div>
<div><dt>floor</dt><dd>The time that the problem's bytes would take at the device's measured bandwidths. No kernel reaches it.</dd></div>
<div><dt>notes</dt><dd>Noisy: other work disturbed the timing. Stale: the kernels have changed since. Waits: the host waits for the GPU in a pass.</dd></div>
</dl>
)";

/// A problem's figures over all its passes. Each is 0 unless every pass has it.
struct Totals {
  Totals(std::span<const Result> passes, std::size_t place) : run(&passes.front().run), number(place) {
    const auto add = [](double& sum, double term, bool is_first) {
      sum = term > 0 && (is_first || sum > 0) ? sum + term : 0;
    };
    for (const Result& pass : passes) {
      const Winner winner = pass.winner.value_or(Winner{});
      const bool is_first = &pass == passes.data();
      add(time_us, winner.timing.time_us, is_first);
      add(default_us, winner.default_us, is_first);
      add(floor_us, bandwidth_of(pass).floor_us, is_first);
      for (const auto& [mark, sentence] : pass.marks()) notes.insert(mark);
    }
  }

  std::string name() const {
    return run->preset.empty() ? run->problem.op->name()
                               : text("{}, {}", run->preset, run->problem.op->name());
  }

  const Run* run;
  std::size_t number;
  double time_us = 0, default_us = 0, floor_us = 0;
  std::set<std::string> notes;
};

std::string table_of(const std::vector<Totals>& all, std::size_t linked) {
  const bool has_one_device =
      std::ranges::all_of(all, [&](const Totals& t) { return t.run->device == all[0].run->device; });
  std::string page =
      "<table><thead><tr><th>problem<th class=n>time<th class=n>gain<th class=n>floor<th class=n>time over "
      "floor<th>notes<tbody>";
  for (const Totals& t : all) {
    constexpr std::size_t longest = 200;
    const std::string shape = t.run->problem.describe(t.run->batch);
    const std::string name = text("{}. {}", t.number + 1, html_text(t.name().substr(0, longest)));
    page += text("<tr><td data-h=problem>{}<small>{}{}</small>",
                 t.number < linked ? text("<a href=\"#p{}\">{}</a>", t.number, name) : name,
                 html_text(shape.substr(shape.find(' ') + 1)),
                 has_one_device ? "" : " on " + html_text(t.run->device.substr(0, longest)));
    for (const auto& [heading, figure] : {std::pair{"time", time_text(t.time_us)},
                                          {"gain", speedup_text(t.default_us, t.time_us)},
                                          {"floor", time_text(t.floor_us)},
                                          {"time over floor", speedup_text(t.time_us, t.floor_us)}})
      page += text("<td class=n data-h=\"{}\">{}", heading, figure);
    page += text("<td data-h=notes>{}</tr>\n", join({t.notes.begin(), t.notes.end()}, ", "));
  }
  return page + "</table>\n";
}

/// On a logarithmic axis, equal gains and equal distances from the floor have equal lengths.
std::string chart_of(std::vector<Totals> all) {
  constexpr std::size_t most_rows = 64;
  constexpr int width = 420, row = 17, top = 4;
  std::erase_if(all, [](const Totals& t) { return !(t.time_us > 0) || !std::isfinite(t.time_us); });
  all.erase(all.begin() + static_cast<std::ptrdiff_t>(std::min(all.size(), most_rows)), all.end());
  if (all.empty()) return "";
  double low = HUGE_VAL, high = 0;
  for (const Totals& t : all) {
    low = std::min(low, t.floor_us > 0 ? std::min(t.floor_us, t.time_us) : t.time_us);
    high = std::max({high, t.time_us, t.default_us});
  }
  const int bottom = top + row * static_cast<int>(all.size());
  const Scale x{low / 1.3, high * 1.3, 170, width - 22, true};
  Svg svg(width, bottom + 20);
  svg.x_axis(x, top, bottom, tick_time);
  double y = top + row / 2.0;
  for (const Totals& t : all) {
    svg.label(0, y + 4, "start", text("{}. {}", t.number + 1, t.name()), "", 29);
    if (t.floor_us > 0)
      svg.path("reach",
               text("M{0:.0f} {1:.0f}v8M{0:.0f} {2:.0f}H{3:.0f}", x(t.floor_us), y - 4, y, x(t.time_us)));
    if (t.default_us > 0) svg.path("dots default", text("M{:.1f} {:.0f}h0", x(t.default_us), y));
    svg.path("dots won winner", text("M{:.1f} {:.0f}h0", x(t.time_us), y));
    y += row;
  }
  return svg.figure("Floor, winner and default",
                    "a line runs from the floor to the winner, the blue dot; the grey dot is the default");
}

}  // namespace

std::string overview(std::span<const std::span<const Result>> problems, std::size_t linked) {
  if (problems.empty()) return "";
  std::vector<Totals> all;
  for (const std::span<const Result> passes : problems) all.emplace_back(passes, all.size());
  std::ranges::stable_sort(all, std::greater{}, &Totals::time_us);
  return text("{}<div class=overview><div>{}</div>{}</div>\n", terms, table_of(all, linked), chart_of(all));
}

}  // namespace sparsesmith::html
