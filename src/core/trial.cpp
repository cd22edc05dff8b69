#include "core/trial.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

constexpr std::array<std::string_view, 8> verdict_names{
    "ok", "compile_error", "spills", "wrong", "launch_error", "out_of_memory", "crashed", "timeout"};

}  // namespace

std::string_view name_of(Verdict verdict) {
  return verdict_names.at(static_cast<std::size_t>(verdict));
}

bool is_later_verdict(std::string_view name) {
  return !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string_view::npos &&
         std::ranges::count(verdict_names, name) == 0;
}

Verdict parse_verdict(std::string_view name) {
  const auto* found = std::ranges::find(verdict_names, name);
  if (found == verdict_names.end()) fail(Failure::store, "'{}' is not the status of a trial", excerpt(name));
  return static_cast<Verdict>(found - verdict_names.begin());
}

namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

Timing summarise(std::span<const double> times_us) {
  if (times_us.empty()) return {};
  std::vector<double> values(times_us.begin(), times_us.end());
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  constexpr double deviations_per_mad = 1.4826;
  return {middle, middle > 0 ? deviations_per_mad * median(values) / middle : 0,
          static_cast<int>(values.size())};
}

}  // namespace sparsesmith
