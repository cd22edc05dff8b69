// What a report is made from, and the figures that its formats share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/store.hpp"

namespace sparsesmith {

/// An empty field admits everything.
struct Filter {
  std::string device;  ///< A part of its key, in any case.
  const Operation* op = nullptr;
  std::vector<std::string> presets;
  std::string label;

  bool empty() const { return device.empty() && !op && presets.empty() && label.empty(); }
  bool admits(const Run& run) const;
};

/// One device and problem: its winner, if it has one yet, and the run behind that.
struct Result {
  Run run;
  std::optional<Winner> winner;
  std::vector<Trial> trials;
  bool stale = false;  ///< The winner was measured with another kernel source.

  /// Positions, or index rows, a second; 0 with no winner.
  double rate() const;
  /// The winner's own trial, which has its resources; null if there is none.
  const Trial* winning_trial() const;
  /// "noisy", "stale", "waits" or "no winner", each with a sentence.
  std::vector<std::pair<std::string, std::string>> marks() const;
};

struct Live {
  LiveTiming timing;
  double tuned_us = 0;  ///< The same config's tuned time, scaled to the live batch; 0 if there is none.

  bool has_drifted() const { return sparsesmith::has_drifted(timing, tuned_us); }
};

struct Report {
  std::vector<Result> results;  ///< Each problem's forward pass comes just before its backward pass.
  std::vector<Live> live;
  std::string why_empty;
};

/// Where several compilers have a winner, the newest stands. With none, the newest run does.
Report collect_report(const Store& store, const Filter& filter);

std::string title_of(const Run& run);

/// A sentence on the measured cost of waiting, or nothing if the run's winner never waits for the GPU.
std::string wait_note(const Run& run);

/// Bytes a microsecond at the winner's time, and the time that the measured ceilings would allow; 0 where not
/// known.
struct Bandwidth {
  double gathered = 0;  ///< Table rows, each time that an index names one.
  double memory = 0;    ///< The least that must cross device memory.
  double floor_us = 0;
};

Bandwidth bandwidth_of(const Result& result);

struct FamilyTally {
  std::string family;
  int trials = 0, failed = 0;
  int spilling = 0;  ///< A config that spills registers is not timed, and has not failed.
  double best_us = 0;
};

/// The fastest first.
std::vector<FamilyTally> families_of(const Result& result);

}  // namespace sparsesmith
