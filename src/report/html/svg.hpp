#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace sparsesmith::html {

/// Maps values onto pixels, clamping them to its range.
struct Scale {
  double low, high;
  double from, to;
  bool logarithmic = false;

  double operator()(double value) const;
  /// A few round values within the range.
  std::vector<double> ticks() const;
};

using Namer = std::function<std::string(double)>;

/// Names a tick of an axis of microseconds.
std::string tick_time(double microseconds);

/// A drawing that scales to its box. `kind` is a CSS class.
class Svg {
 public:
  Svg(int width, int height) : width_(width), height_(height) {}

  void path(std::string_view kind, std::string_view steps);
  void bar(std::string_view kind, double x, double y, double width, double height);
  /// `anchor` is start, middle or end. The words are escaped, and an ellipsis cuts them to `longest` bytes.
  void label(double x, double y, std::string_view anchor, std::string_view words, std::string_view kind = "",
             std::size_t longest = 24);

  /// Grid lines and their labels, across the other scale's pixels.
  void x_axis(const Scale& x, double top, double bottom, const Namer& name);
  void y_axis(const Scale& y, double left, double right, const Namer& name);

  std::string figure(std::string_view title, std::string_view note = "") const;

 private:
  int width_, height_;
  std::string body_;
};

}  // namespace sparsesmith::html
