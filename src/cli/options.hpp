#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sparsesmith::cli {

struct ProblemOptions {
  std::vector<std::string> presets;
  std::string op, sample;
  std::optional<std::int64_t> batch;
  /// The flags of operations' options, each with its value as typed. A switch has an empty one.
  std::map<std::string, std::string> flags;

  bool operator==(const ProblemOptions&) const = default;
  bool empty() const { return *this == ProblemOptions{}; }
};

/// Every flag of every command, as parsed.
struct Options {
  std::vector<std::string> arguments;  ///< The arguments as typed, without the program's name.
  std::string db, device;
  ProblemOptions problem;
  std::vector<std::string> missed;  ///< The numbers or keys of noted misses.

  std::string budget, timeout, max_memory, strategy, label;
  std::uint64_t seed = 0;
  bool force = false, all = false;

  bool json = false, fail_on_regression = false;
  std::string format, output;
  std::vector<std::string> files, configs;

  std::size_t evaluations = 100, seeds = 30, lookahead = 1;
  bool keep_failures = false, noisy = false, backward = false;
  std::vector<std::string> pins;

  int parent = 0;  ///< The process that started this tune, and with which it must end.

  /// These flags are set when `tune` starts a copy of itself to do one problem.
  struct Worker {
    std::string problem, model, sample;
    int ordinal = 0;
    std::int64_t batch = 0;
    double budget_s = 0, seconds = 0;
    bool one_at_a_time = false;
  } worker;
};

}  // namespace sparsesmith::cli
