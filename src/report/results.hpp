#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/store.hpp"

namespace sparsesmith {

/// One device and problem: its winner, if it has one yet, and the run behind that.
struct Result {
  Run run;
  std::optional<Winner> winner;
  std::vector<Trial> trials;
};

/// Where several compilers have a winner, the newest stands. With none, the newest run does.
std::vector<Result> collect_results(const Store& store);

std::string title_of(const Run& run);

}  // namespace sparsesmith
