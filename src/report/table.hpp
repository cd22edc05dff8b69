#pragma once

#include <string>
#include <vector>

#include "report/escape.hpp"

namespace sparsesmith {

/// Cells of untrusted text, written out safely in any of three formats.
class Table {
 public:
  /// A heading that starts with '>' makes its column right-aligned.
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> row);
  bool empty() const { return rows_.size() == 1; }

  std::string text() const;
  std::string markdown() const;
  /// Each cell carries its heading, so that a style sheet can stack the rows on a narrow screen.
  std::string html() const;

 private:
  std::vector<bool> right_aligned_;
  std::vector<std::vector<std::string>> rows_;
};

/// "812.4 us" or "3.21 ms"; "-" for 0.
std::string time_text(double microseconds);
/// "4.42x"; "-" if either time is 0.
std::string speedup_text(double slower_us, double faster_us);
/// "15.1 M" or "930 k"; "-" for 0.
std::string count_text(double count);
/// Takes bytes a microsecond; "-" for 0.
std::string bandwidth_text(double rate);

}  // namespace sparsesmith
