#pragma once

#include <string>
#include <vector>

namespace sparsesmith {

/// Aligned columns of plain text.
class Table {
 public:
  /// A heading that starts with '>' makes its column right-aligned.
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> row);
  std::string text() const;

 private:
  std::vector<bool> right_aligned_;
  std::vector<std::vector<std::string>> rows_;
};

/// Control characters become spaces, so that stored text cannot move a terminal's cursor or break a line.
std::string printable(std::string_view untrusted);

/// "812.4 us" or "3.21 ms"; "-" for 0.
std::string time_text(double microseconds);
/// "4.42x"; "-" if either time is 0.
std::string speedup_text(double slower_us, double faster_us);

}  // namespace sparsesmith
