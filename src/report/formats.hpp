#pragma once

#include <string>
#include <vector>

#include "report/results.hpp"

namespace sparsesmith {

std::string text_report(const std::vector<Result>& results);
std::string json_report(const std::vector<Result>& results);

}  // namespace sparsesmith
