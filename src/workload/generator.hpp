#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/index_rows.hpp"

namespace sparsesmith {

/// How long a workload's rows are and how skewed its features.
struct Profile {
  std::string name;
  int shortest = 0;
  int longest = 0;
  double mean_length = 0;
  double length_deviation = 0;
  /// (rank, relative frequency), joined by power laws; the last law runs on to the end of the table.
  std::vector<std::pair<double, double>> frequencies;
  bool sorted = false;
  bool repeats = false;  ///< Whether a row may name a feature twice.
};

Profile threats_profile();
Profile halfka_profile();
Profile uniform_profile(int length);
/// Independent draws whose frequency falls as the rank to this power.
Profile zipf_profile(int length, double exponent);

/// The chess profile nearest to `max_active`, with its lengths scaled to fit.
Profile profile_for(std::int64_t max_active);

/// The two rows of a position are equally long. `stream` picks a batch; the hot features depend on `seed`
/// alone.
IndexRows generate_rows(const Profile& profile, std::int64_t inputs, std::int64_t rows, std::uint64_t seed,
                        std::uint64_t stream);

/// Rows with `length` indices for each of several tables that lie end to end. An index into N rows is
/// floor((u (N^-0.05 - 1) + 1)^-20) for uniform u, at most N - 1: a power law of exponent 1.05.
IndexRows generate_parts(const std::vector<std::int64_t>& parts, std::int64_t length, std::int64_t rows,
                         std::uint64_t seed, std::uint64_t stream);

}  // namespace sparsesmith
