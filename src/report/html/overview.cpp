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
<div><dt>over classic</dt><dd>How many times faster the winner is than the kind of kernel that trainers have of their own, where there is one.</dd></div>
<div><dt>over default</dt><dd>The same beside our default, which runs until a problem is tuned.</dd></div>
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
      add(yardstick_us, winner.yardstick_us, is_first);
      add(floor_us, bandwidth_of(pass).floor_us, is_first);
      for (const auto& [mark, sentence] : pass.marks()) notes.insert(mark);
    }
  }

  /// Sets what the passes that a trainer launched save, at its batch, beside the yardstick or else the
  /// default.
  void count_saving(std::span<const Result> passes, std::span<const Live> live) {
    for (const Result& pass : passes) {
      const auto own = std::ranges::find_if(live, [&](const Live& l) {
        return l.timing.problem == pass.run.problem && l.timing.device == pass.run.device &&
               l.timing.launches > 0;
      });
      if (own == live.end() || !(own->tuned_us > 0)) continue;
      const double other_us = yardstick_us > 0 ? pass.winner->yardstick_us : pass.winner->default_us;
      if (other_us > 0)
        saved_us =
            saved_us.value_or(0) + own->tuned_us * std::max(0.0, other_us / pass.winner->timing.time_us - 1);
    }
  }

  std::string name() const {
    return run->preset.empty() ? run->problem.op->name()
                               : text("{}, {}", run->preset, run->problem.op->name());
  }

  const Run* run;
  std::size_t number;
  double time_us = 0, default_us = 0, yardstick_us = 0, floor_us = 0;
  std::optional<double> saved_us;
  std::set<std::string> notes;
};

/// Stored text has no bound of its own.
constexpr std::size_t longest_name = 200;

/// It is empty where all the problems are on one device.
std::string device_note(const Totals& own, const std::vector<Totals>& all) {
  const bool is_shared =
      std::ranges::all_of(all, [&](const Totals& t) { return t.run->device == own.run->device; });
  return is_shared ? "" : " on " + own.run->device.substr(0, longest_name);
}

std::string savings_of(const std::vector<Totals>& all) {
  double saved_us = 0;
  for (const Totals& t : all) saved_us += t.saved_us.value_or(0);
  if (!(saved_us > 0) || !device_note(all[0], all).empty()) return "";
  return text(
      "<p>A training step <b>saves {}</b> beside the classic kernels, or beside our default where there is "
      "none. That is "
      "for one launch of each pass that a trainer has counted, at that trainer's batch.</p>\n",
      time_text(saved_us));
}

std::string table_of(const std::vector<Totals>& all, std::size_t linked) {
  const bool has_savings = std::ranges::any_of(all, [](const Totals& t) { return t.saved_us.has_value(); });
  const auto figures_of = [&](const Totals& t) {
    std::vector<std::pair<const char*, std::string>> figures{
        {"time", time_text(t.time_us)},
        {"over classic", speedup_text(t.yardstick_us, t.time_us)},
        {"over default", speedup_text(t.default_us, t.time_us)}};
    if (has_savings) figures.emplace_back("saved", time_text(t.saved_us.value_or(0)));
    figures.emplace_back("floor", time_text(t.floor_us));
    figures.emplace_back("over floor", speedup_text(t.time_us, t.floor_us));
    return figures;
  };
  std::string page = "<table><thead><tr><th>problem";
  for (const auto& [heading, figure] : figures_of(all[0])) page += text("<th class=n>{}", heading);
  page += "<th>notes<tbody>";
  for (const Totals& t : all) {
    const std::string shape = t.run->problem.describe(t.run->batch);
    const std::string name = text("{}. {}", t.number + 1, html_text(t.name().substr(0, longest_name)));
    page += text("<tr><td data-h=problem>{}<small>{}{}</small>",
                 t.number < linked ? text("<a href=\"#p{}\">{}</a>", t.number, name) : name,
                 html_text(shape.substr(shape.find(' ') + 1)), html_text(device_note(t, all)));
    for (const auto& [heading, figure] : figures_of(t))
      page += text("<td class=n data-h=\"{}\">{}", heading, figure);
    page += text("<td data-h=notes>{}</tr>\n", join({t.notes.begin(), t.notes.end()}, ", "));
  }
  return page + "</table>\n";
}

/// Breaks the words after a blank or a comma where it can, and never inside a character.
std::vector<std::string_view> lines_of(std::string_view words, std::size_t longest) {
  std::vector<std::string_view> lines;
  while (words.size() > longest) {
    std::size_t end = words.find_last_of(" ,", longest - 1) + 1;
    if (end == 0) {
      for (end = longest; end > longest - 3 && (words[end] & 0xc0) == 0x80;) --end;
    }
    lines.push_back(words.substr(0, end));
    words.remove_prefix(end);
  }
  lines.push_back(words);
  return lines;
}

/// On a logarithmic axis, equal gains and equal distances from the floor have equal lengths. A problem's
/// whole title stands above its marks, since only the shape tells some problems apart.
std::string chart_of(std::vector<Totals> all) {
  constexpr std::size_t most_rows = 64, line_bytes = 62;
  constexpr int width = 420, line = 13, marks = 19, top = 4;
  std::erase_if(all, [](const Totals& t) { return !(t.time_us > 0) || !std::isfinite(t.time_us); });
  all.erase(all.begin() + static_cast<std::ptrdiff_t>(std::min(all.size(), most_rows)), all.end());
  if (all.empty()) return "";
  double low = HUGE_VAL, high = 0;
  int bottom = top;
  std::vector<std::string> titles;
  for (const Totals& t : all) {
    low = std::min(low, t.floor_us > 0 ? std::min(t.floor_us, t.time_us) : t.time_us);
    high = std::max({high, t.time_us, t.default_us, t.yardstick_us});
    titles.push_back(
        text("{}. {}{}", t.number + 1, title_of(*t.run).substr(0, 4 * longest_name), device_note(t, all)));
    bottom += marks + line * static_cast<int>(lines_of(titles.back(), line_bytes).size());
  }
  const Scale x{low / 1.3, high * 1.3, 22, width - 22, true};
  Svg svg(width, bottom + 20);
  svg.x_axis(x, top, bottom, tick_time);
  double y = top;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Totals& t = all[i];
    for (const std::string_view words : lines_of(titles[i], line_bytes))
      svg.label(0, (y += line) - 2, "start", words, "", line_bytes);
    const double level = y + 8;
    if (t.floor_us > 0)
      svg.path("reach", text("M{0:.0f} {1:.0f}v8M{0:.0f} {2:.0f}H{3:.0f}", x(t.floor_us), level - 4, level,
                             x(t.time_us)));
    for (const auto& [kind, time_us] : {std::pair{"dots classic", t.yardstick_us},
                                        {"dots default", t.default_us},
                                        {"dots won winner", t.time_us}}) {
      if (time_us > 0) svg.path(kind, text("M{:.1f} {:.0f}h0", x(time_us), level));
    }
    y += marks;
  }
  return svg.figure("Floor, winner, default and classic",
                    "a line runs from the floor to the winner, the blue dot; the default is grey, and the "
                    "classic kernel a brown square");
}

}  // namespace

std::string overview(std::span<const std::span<const Result>> problems, std::span<const Live> live,
                     std::size_t linked) {
  if (problems.empty()) return "";
  std::vector<Totals> all;
  for (const std::span<const Result> passes : problems)
    all.emplace_back(passes, all.size()).count_saving(passes, live);
  std::ranges::stable_sort(all, std::greater{}, &Totals::time_us);
  return text("{}{}<div class=overview><div>{}</div>{}</div>\n", savings_of(all), terms,
              table_of(all, linked), chart_of(all));
}

}  // namespace sparsesmith::html
