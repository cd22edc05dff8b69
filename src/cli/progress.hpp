#pragma once

#include <array>
#include <string>

#include "tuning/tuning_job.hpp"

namespace sparsesmith::cli {

/// Shows a tune on standard error: one line that is rewritten on a terminal, and otherwise a plain line
/// for each gain.
class Progress final : public TuningObserver {
 public:
  Progress(const std::string& title, double start, double budget_s, LogLevel level);
  ~Progress() override { erase_line(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void on_trial(Direction direction, const Trial& trial) override;
  void on_note(const std::string& note) override;

 private:
  void erase_line();

  struct Tally {
    int trials = 0;
    double best_us = 0;
  };

  double start_, budget_s_;
  LogLevel level_;
  bool on_terminal_, line_shown_ = false;
  std::array<Tally, 2> tallies_{};
};

}  // namespace sparsesmith::cli
