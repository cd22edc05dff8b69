#include "report/table.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace sparsesmith {

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
  }
  add(std::move(headings));
}

void Table::add(std::vector<std::string> row) {
  row.resize(right_aligned_.size());
  for (std::string& cell : row) cell = printable(cell);
  rows_.push_back(std::move(row));
}

std::string Table::text() const {
  std::vector<std::size_t> widths(right_aligned_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string lines;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line.append(right_aligned_[i] ? padding + row[i] : row[i] + padding).append("  ");
    }
    lines.append(line.substr(0, line.find_last_not_of(' ') + 1)).push_back('\n');
  }
  return lines;
}

std::string printable(std::string_view untrusted) {
  std::string shown(untrusted);
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return shown;
}

std::string time_text(double microseconds) {
  if (microseconds <= 0) return "-";
  return microseconds < 1000 ? text("{:.1f} us", microseconds) : text("{:.2f} ms", microseconds / 1000);
}

std::string speedup_text(double slower_us, double faster_us) {
  return slower_us > 0 && faster_us > 0 ? text("{:.2f}x", slower_us / faster_us) : "-";
}

}  // namespace sparsesmith
