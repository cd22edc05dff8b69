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
  constexpr std::size_t longest_cell = 400;
  for (std::string& cell : row) cell = printable(std::string_view(cell).substr(0, longest_cell));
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

std::string Table::markdown() const {
  std::string lines;
  for (const auto& row : rows_) {
    for (const std::string& cell : row) lines += "| " + markdown_text(cell) + ' ';
    lines += "|\n";
    if (&row != &rows_.front()) continue;
    for (const bool right : right_aligned_) lines += right ? "| ---: " : "| --- ";
    lines += "|\n";
  }
  return lines;
}

std::string Table::html() const {
  std::string page = "<table>";
  for (const auto& row : rows_) {
    const bool is_head = &row == &rows_.front();
    page += is_head ? "<thead><tr>" : "<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) {
      const char* kind = right_aligned_[i] ? " class=n" : "";
      page += is_head ? sparsesmith::text("<th{}>{}", kind, html_text(row[i]))
                      : sparsesmith::text("<td{} data-h=\"{}\">{}", kind, html_text(rows_[0][i]),
                                          html_text(row[i]));
    }
    page += is_head ? "<tbody>" : "</tr>\n";
  }
  return page + "</table>\n";
}

std::string time_text(double microseconds) {
  if (microseconds <= 0) return "-";
  return microseconds < 1000 ? text("{:.1f} us", microseconds) : text("{:.2f} ms", microseconds / 1000);
}

std::string speedup_text(double slower_us, double faster_us) {
  return slower_us > 0 && faster_us > 0 ? text("{:.2f}x", slower_us / faster_us) : "-";
}

std::string count_text(double count) {
  if (!(count > 0)) return "-";
  return count >= 1e6   ? text("{:.1f} M", count / 1e6)
         : count >= 1e3 ? text("{:.0f} k", count / 1e3)
                        : text("{:.0f}", count);
}

std::string bandwidth_text(double rate) {
  if (!(rate > 0)) return "-";
  return rate >= 1e6 ? text("{:.1f} TB/s", rate / 1e6) : text("{:.1f} GB/s", rate / 1e3);
}

}  // namespace sparsesmith
