// The tables and sentences that the text, Markdown and HTML reports share.
#pragma once

#include <span>

#include "report/results.hpp"
#include "report/table.hpp"

namespace sparsesmith {

/// The passes of each problem on each device.
std::vector<std::span<const Result>> by_problem(const Report& report);

/// The heading of the column that compares with the operation's yardstick family.
std::string yardstick_heading(const Operation& operation);

/// A row for each pass, and one for both together.
Table summary_table(std::span<const Result> passes);
Table family_table(const Result& result);
Table live_table(const Report& report);

/// A sentence for each live time that has drifted.
std::vector<std::string> drift_notes(const Report& report);

/// The device, driver, compiler, indices, seed, budget and label.
std::vector<std::pair<std::string, std::string>> circumstances_of(const Run& run);

/// UTC, as in ISO 8601.
std::string date_text(std::int64_t unix_time);

}  // namespace sparsesmith
