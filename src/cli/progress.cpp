#include "cli/progress.hpp"

#include <unistd.h>

#include <cstdio>

#include "core/text.hpp"
#include "report/table.hpp"

namespace sparsesmith::cli {

Progress::Progress(const std::string& title, double start, double budget_s, LogLevel level)
    : start_(start), budget_s_(budget_s), level_(level), on_terminal_(isatty(STDERR_FILENO) != 0) {
  if (level_ > LogLevel::error) std::fprintf(stderr, "%s\n", printable(title).c_str());
}

void Progress::erase_line() {
  if (std::exchange(line_shown_, false)) std::fputs("\r\033[K", stderr);
}

void Progress::on_note(const std::string& note) {
  erase_line();
  if (level_ > LogLevel::error) std::fprintf(stderr, "  %s\n", printable(note).c_str());
}

void Progress::on_trial(Direction direction, const Trial& trial) {
  Tally& tally = tallies_.at(static_cast<std::size_t>(direction));
  ++tally.trials;
  const bool gained = trial.ok() && (tally.best_us == 0 || trial.timing.time_us < 0.99 * tally.best_us);
  if (gained) tally.best_us = trial.timing.time_us;
  // Spills and a lack of memory are part of any search; the other failures are worth a line.
  const bool routine =
      trial.ok() || trial.verdict == Verdict::spills || trial.verdict == Verdict::out_of_memory;
  if (!routine || level_ == LogLevel::debug) {
    on_note(text("{} {}: {} {}", name_of(direction), trial.config, name_of(trial.verdict),
                 trial.ok() ? time_text(trial.timing.time_us) : trial.log.substr(0, 200)));
  }
  const std::string state = text("{:5.2f}/{:.0f} s  {:8}  trial {}  best {}", awake_seconds() - start_,
                                 budget_s_, name_of(direction), tally.trials, time_text(tally.best_us));
  if (on_terminal_ && level_ > LogLevel::error) {
    std::fprintf(stderr, "\r\033[K  %s", state.c_str());
    line_shown_ = true;
  } else if (gained) {
    on_note(text("{}  {}", state, family_of(trial.config)));
  }
}

}  // namespace sparsesmith::cli
