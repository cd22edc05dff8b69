#pragma once

#include <span>
#include <string>

#include "report/results.hpp"

namespace sparsesmith::html {

/// One table and one chart of the problems, with their terms explained. Each problem is the results of its
/// passes. The first `linked` link to the sections p0, p1 and so on.
std::string overview(std::span<const std::span<const Result>> problems, std::span<const Live> live,
                     std::size_t linked);

}  // namespace sparsesmith::html
