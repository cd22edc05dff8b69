#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/device.hpp"

namespace sparsesmith {

struct Timing {
  double time_us = 0;  ///< The median.
  double spread = 0;   ///< A robust standard deviation, as a fraction of the median.
  int samples = 0;
};

Timing summarise(std::span<const double> times_us);

enum class Verdict : std::uint8_t {
  ok,
  compile_error,
  spills,
  wrong,
  launch_error,
  out_of_memory,
  crashed,
  timeout
};

std::string_view name_of(Verdict verdict);
Verdict parse_verdict(std::string_view name);
/// Whether a stored status is a plain word that this release does not know.
bool is_later_verdict(std::string_view name);

/// What became of one candidate.
struct Trial {
  std::string config;
  std::string source;  ///< The plan's fingerprint.
  Verdict verdict = Verdict::ok;
  Timing timing;
  Resources resources;
  double elapsed_s = 0;  ///< Since its search began.
  std::string log;       ///< Why it failed.

  bool ok() const { return verdict == Verdict::ok; }
};

/// The part of a config's canonical text before its parameters.
inline std::string family_of(std::string_view config) {
  return std::string(config.substr(0, config.find('(')));
}

}  // namespace sparsesmith
