#include "report/html/svg.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "report/escape.hpp"

namespace sparsesmith::html {

double Scale::operator()(double value) const {
  const double share =
      logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
  return from + (to - from) * (std::isnan(share) ? 0 : std::clamp(share, 0.0, 1.0));
}

std::vector<double> Scale::ticks() const {
  constexpr std::size_t most = 5;
  std::vector<double> values;
  if (!(high > low) || !std::isfinite(high / (logarithmic ? low : 1)) || (logarithmic && low <= 0))
    return values;
  if (logarithmic && high > 4 * low) {
    for (const std::vector<double>& leads : {std::vector{1.0, 2.0, 5.0}, {1.0, 3.0}, {1.0}}) {
      values.clear();
      for (int power = static_cast<int>(std::floor(std::log10(low))); power <= std::log10(high); ++power) {
        for (const double lead : leads) values.push_back(lead * std::pow(10.0, power));
      }
      std::erase_if(values, [&](double value) { return value < low || value > high; });
      if (values.size() <= most) break;
    }
    values.resize(std::min(values.size(), 2 * most));
    return values;
  }
  const double rough = (high - low) / (most - 1), unit = std::pow(10.0, std::floor(std::log10(rough)));
  const double step = unit * (rough > 5 * unit     ? 10
                              : rough > 2.5 * unit ? 5
                              : rough > 2 * unit   ? 2.5
                              : rough > unit       ? 2
                                                   : 1);
  for (std::size_t i = 0; i < most; ++i) {
    if (const double value = (std::ceil(low / step) + static_cast<double>(i)) * step; value <= high * 1.0001)
      values.push_back(value);
  }
  return values;
}

std::string tick_time(double microseconds) {
  return microseconds < 1000 ? text("{:.4g} us", microseconds) : text("{:.4g} ms", microseconds / 1000);
}

void Svg::path(std::string_view kind, std::string_view steps) {
  if (!steps.empty()) body_ += text(R"(<path class="{}" d="{}"/>)", kind, steps);
}

void Svg::bar(std::string_view kind, double x, double y, double width, double height) {
  body_ += text(R"(<rect class="{}" x="{:.0f}" y="{:.0f}" width="{:.0f}" height="{:.0f}" rx="2"/>)", kind, x,
                y, std::max(1.0, width), height);
}

void Svg::label(double x, double y, std::string_view anchor, std::string_view words, std::string_view kind,
                std::size_t longest) {
  const std::string shown =
      words.size() <= longest ? html_text(words) : html_text(words.substr(0, longest - 1)) + "&hellip;";
  body_ += text(R"(<text x="{:.0f}" y="{:.0f}" class="{} {}">{}</text>)", x, y, anchor, kind, shown);
}

void Svg::x_axis(const Scale& x, double top, double bottom, const Namer& name) {
  std::string lines;
  constexpr double label_width = 42;
  double last = -label_width;
  for (const double value : x.ticks()) {
    if (x(value) - last < label_width) continue;
    last = x(value);
    lines += text("M{:.0f} {:.0f}V{:.0f}", x(value), top, bottom);
    label(x(value), bottom + 14, "middle", name(value), "faint");
  }
  path("grid", lines);
}

void Svg::y_axis(const Scale& y, double left, double right, const Namer& name) {
  std::string lines;
  for (const double value : y.ticks()) {
    lines += text("M{:.0f} {:.0f}H{:.0f}", left, y(value), right);
    label(left - 6, y(value) + 4, "end", name(value), "faint");
  }
  path("grid", lines);
}

std::string Svg::figure(std::string_view title, std::string_view note) const {
  return text(
      R"(<figure><figcaption>{0}{1}</figcaption><svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">{4}</svg></figure>)"
      "\n",
      html_text(title), note.empty() ? "" : " <small>" + html_text(note) + "</small>", width_, height_,
      body_);
}

}  // namespace sparsesmith::html
