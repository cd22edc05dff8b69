// docs/reports.md describes each.
#pragma once

#include <string>

#include "report/results.hpp"

namespace sparsesmith {

std::string text_report(const Report& report);
std::string markdown_report(const Report& report);
std::string html_report(const Report& report);
std::string json_report(const Report& report);
std::string t4_report(const Report& report);
std::string csv_report(const Report& report);

}  // namespace sparsesmith
