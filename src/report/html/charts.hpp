// Inline SVG. A chart's size does not grow with the number of trials: marks that would coincide are drawn
// once. Colours come from the page's style sheet.
#pragma once

#include <string>

#include "report/results.hpp"

namespace sparsesmith::html {

/// Each is a <figure>, or empty where there is nothing to show.
std::string progress_chart(const Result& result);
std::string family_chart(const Result& result);
std::string bandwidth_chart(const Result& result);
std::string skew_chart(const Run& run);

/// A small figure for each parameter of the winner's family that the search varied.
std::string parameter_charts(const Result& result);

}  // namespace sparsesmith::html
