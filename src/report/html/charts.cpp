#include "report/html/charts.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/config.hpp"
#include "core/error.hpp"
#include "report/html/svg.hpp"
#include "report/table.hpp"

namespace sparsesmith::html {
namespace {

constexpr int width = 340, height = 180;
constexpr double top = 10, bottom = height - 22, right = width - 22;

bool is_timed(const Trial& trial) {
  return trial.ok() && trial.timing.time_us > 0 && std::isfinite(trial.timing.time_us);
}

/// Round dots, on a grid of 3 pixels.
class Dots {
 public:
  void add(double x, double y) { places_.emplace(3 * std::lround(x / 3), 3 * std::lround(y / 3)); }

  std::string steps() const {
    std::string all;
    for (const auto& [x, y] : places_) all += text("M{} {}h0", x, y);
    return all;
  }

 private:
  std::set<std::pair<long, long>> places_;
};

/// The fastest and the slowest; zeros if nothing was timed.
std::pair<double, double> time_range(const Result& result) {
  double fastest = 0, slowest = 0;
  for (const Trial& trial : result.trials) {
    if (!is_timed(trial)) continue;
    fastest = fastest == 0 ? trial.timing.time_us : std::min(fastest, trial.timing.time_us);
    slowest = std::max(slowest, trial.timing.time_us);
  }
  return {fastest, slowest};
}

/// The text has at most five characters.
std::string slowdown_text(double ratio) {
  if (ratio == 1) return "best";
  if (ratio < 2) return text("+{:.0f}%", 100 * (ratio - 1));
  if (ratio < 10) return text("{:.1f}x", ratio);
  return ratio <= 999 ? text("{:.0f}x", ratio) : ">999x";
}

std::string parameter_chart(const std::string& name, const std::map<std::string, double>& by_value,
                            const Config& winner) {
  constexpr std::size_t most_values = 8;
  constexpr std::size_t longest_beside = 10;
  constexpr int small = 182;
  std::vector<std::pair<std::string, double>> values(by_value.begin(), by_value.end());
  std::ranges::stable_sort(values, {}, [](const auto& value) { return value.second; });
  const double best = values.front().second;
  values.resize(std::min(values.size(), most_values));
  std::ranges::stable_sort(values, {},
                           [](const auto& value) { return parse_integer(value.first).value_or(0); });
  // Where any value is too long to stand beside its bar, all stand above theirs.
  const bool are_above =
      std::ranges::any_of(values, [](const auto& value) { return value.first.size() > longest_beside; });
  const int heading = are_above ? 14 : 0, row = heading + 17, left = are_above ? 0 : 79;
  Svg svg(small, static_cast<int>(values.size()) * row + 2);
  // The longest bar leaves room for the widest label, "+100%".
  const Scale x{0, 2 * best, 0, 52};
  double y = 2;
  for (const auto& [value, time] : values) {
    svg.label(are_above ? 0 : left - 5, y + 10, are_above ? "start" : "end", value);
    svg.bar(winner.is(name, value) ? "accent" : "muted", left, y + heading, x(time), 12);
    svg.label(left + 4 + x(time), y + heading + 10, "start", slowdown_text(time / best), "faint");
    y += row;
  }
  return svg.figure(name);
}

}  // namespace

std::string progress_chart(const Result& result) {
  const auto [fastest, slowest] = time_range(result);
  if (fastest == 0) return "";
  double end = 1e-3;
  for (const Trial& trial : result.trials) end = std::max(end, trial.elapsed_s);
  const Scale x{0, end, 54, right},
      y{fastest / 1.04, std::clamp(slowest, 1.2 * fastest, 3 * fastest), bottom, top, true};
  Svg svg(width, height);
  svg.x_axis(x, top, bottom, [](double seconds) { return text("{:.3g} s", seconds); });
  svg.y_axis(y, x.from, right, tick_time);
  Dots dots;
  std::string line;
  long best = height;
  for (const Trial& trial : result.trials) {
    if (!is_timed(trial)) continue;
    if (trial.timing.time_us <= y.high) dots.add(x(trial.elapsed_s), y(trial.timing.time_us));
    const long level = std::lround(y(trial.timing.time_us));
    if (!line.empty() && level <= best) continue;
    line += line.empty() ? text("M{:.0f} {}", x(trial.elapsed_s), level)
                         : text("H{:.0f}V{}", x(trial.elapsed_s), level);
    best = level;
  }
  svg.path("dots", dots.steps());
  svg.path("line", line + text("H{:.0f}", right));
  return svg.figure("Best time against tuning time", "dots are trials within three times the best");
}

std::string family_chart(const Result& result) {
  constexpr std::size_t most_families = 10;
  const auto [fastest, slowest] = time_range(result);
  std::vector<FamilyTally> families = families_of(result);
  std::erase_if(families, [](const FamilyTally& tally) { return !(tally.best_us > 0); });
  families.resize(std::min(families.size(), most_families));
  if (fastest == 0 || families.empty()) return "";
  const double row = (bottom - top) / static_cast<double>(families.size());
  const Scale x{fastest / 1.1, std::max(slowest, 1.2 * fastest) * 1.05, 116, right, true};
  Svg svg(width, height);
  svg.x_axis(x, top, bottom, tick_time);
  Dots winning, others;
  Random jitter(1);
  for (const Trial& trial : result.trials) {
    const auto family = std::ranges::find(families, family_of(trial.config), &FamilyTally::family);
    if (!is_timed(trial) || family == families.end()) continue;
    const double y = top + row * (static_cast<double>(family - families.begin()) + 0.5) +
                     std::min(0.6 * row, 24.0) * (jitter.uniform() - 0.5);
    (result.winner && family->family == family_of(result.winner->config) ? winning : others)
        .add(x(trial.timing.time_us), y);
  }
  svg.path("dots", others.steps());
  svg.path("dots won", winning.steps());
  for (std::size_t i = 0; i < families.size(); ++i)
    svg.label(x.from - 8, top + row * (static_cast<double>(i) + 0.5) + 4, "end", families[i].family, "", 16);
  return svg.figure("All trials by family", text("{} trials; further left is faster", result.trials.size()));
}

std::string bandwidth_chart(const Result& result) {
  const Bandwidth achieved = bandwidth_of(result);
  if (achieved.gathered == 0) return "";
  struct Bar {
    const char *name, *kind;
    double rate;
  };
  const auto ceiling = [&](const char* fact) { return number_in(result.run, fact); };
  std::vector<Bar> bars{{"L1 ceiling", "muted", ceiling("l1_ceiling")},
                        {"table rows", "accent", achieved.gathered},
                        {"L2 ceiling", "muted", ceiling("l2_ceiling")},
                        {"memory ceiling", "muted", ceiling("memory_ceiling")},
                        {"least memory", "accent", achieved.memory}};
  std::erase_if(bars, [](const Bar& bar) { return !(bar.rate > 0); });
  if (bars.empty()) return "";
  const Scale x{0, std::ranges::max(bars, {}, &Bar::rate).rate, 0, width - 182};
  Svg svg(width, height);
  double y = top + 4;
  for (const Bar& bar : bars) {
    svg.label(98, y + 13, "end", bar.name);
    svg.bar(bar.kind, 106, y, x(bar.rate), 18);
    svg.label(111 + x(bar.rate), y + 13, "start", bandwidth_text(bar.rate), "faint");
    y += 31;
  }
  return svg.figure("Achieved bandwidth", achieved.floor_us > 0
                                              ? "beside read ceilings measured during the tune"
                                              : "no ceilings were measured");
}

std::string skew_chart(const Run& run) {
  std::vector<double> shares = numbers_in(run, "skew");
  shares.resize(std::min<std::size_t>(shares.size(), 32));
  const double touched = number_in(run, "touched_rows");
  const std::optional<IndexShape> shape = run.problem.op->index_shape(run.problem);
  if (!shape || shares.empty() || touched < 2) return "";
  const Scale x{1, touched, 54, right, true}, y{0, 1, bottom, top};
  Svg svg(width, height);
  svg.x_axis(x, top, bottom, count_text);
  svg.y_axis(y, x.from, right, [](double share) { return text("{:.0f}%", 100 * share); });
  std::string line;
  for (std::size_t i = 0; i < shares.size(); ++i)
    line += text("{}{:.0f} {:.0f}", i == 0 ? 'M' : 'L', x(std::ldexp(1, static_cast<int>(i))), y(shares[i]));
  svg.path("line", line + text("L{:.0f} {:.0f}", right, top));
  return svg.figure("Skew of the indices",
                    text("share on the hottest rows; {:.1f} indices a row, {:.0f} of {} rows in use",
                         number_in(run, "mean_entries"), touched, shape->table_rows));
}

std::string parameter_charts(const Result& result) {
  if (!result.winner) return "";
  std::map<std::string, std::map<std::string, double>> best;
  Config winner;
  try {
    winner = Config::parse(result.winner->config);
    for (const Trial& trial : result.trials) {
      if (!is_timed(trial) || family_of(trial.config) != winner.family()) continue;
      const Config config = Config::parse(trial.config);
      for (const auto& [name, value] : config.values()) {
        if (!winner.values().contains(name)) continue;
        double& time = best[name].try_emplace(value, trial.timing.time_us).first->second;
        time = std::min(time, trial.timing.time_us);
      }
    }
  } catch (const Error&) {
    return "";  // A damaged config is for `db check` to report.
  }
  std::string charts;
  for (const auto& [name, by_value] : best) {
    if (by_value.size() > 1) charts += parameter_chart(name, by_value, winner);
  }
  return charts;
}

}  // namespace sparsesmith::html
