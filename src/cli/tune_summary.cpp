#include "cli/tune_summary.hpp"

#include "core/text.hpp"
#include "report/results.hpp"
#include "report/tables.hpp"

namespace sparsesmith::cli {

std::string summary_of(const TuningOutcome& outcome, const DeviceInfo& device) {
  const Winner &forward = outcome.winners.front(), &backward = outcome.winners.back();
  Table table({"pass", ">winner", ">default", text(">{}", yardstick_heading(*forward.run.problem.op)),
               ">speed-up", "kernel"});
  const auto add = [&](std::string_view pass, double winner, double built_in, double yardstick,
                       const std::string& kernel) {
    table.add({std::string(pass), time_text(winner), time_text(built_in), time_text(yardstick),
               speedup_text(yardstick > 0 ? yardstick : built_in, winner), kernel});
  };
  std::string remarks;
  for (const Winner& winner : outcome.winners) {
    add(name_of(winner.run.problem.direction), winner.timing.time_us, winner.default_us, winner.yardstick_us,
        winner.config);
    if (winner.default_us > 0 && winner.timing.time_us > 1.01 * winner.default_us) {
      remarks += text("The {} winner is slower than the default alone, but faster with its partner.\n",
                      name_of(winner.run.problem.direction));
    }
    if (const std::string wait = wait_note(winner.run); !wait.empty()) remarks += wait + '\n';
    if (!winner.noise.empty()) {
      remarks += text("The {} result is noisy: {}. Run `sparsesmith tune` again when the device is quiet.\n",
                      name_of(winner.run.problem.direction), printable(winner.noise));
    }
  }
  const auto both = [](double a, double b) { return a > 0 && b > 0 ? a + b : 0; };
  if (outcome.winners.size() > 1)
    add("both", forward.timing.time_us + backward.timing.time_us,
        both(forward.default_us, backward.default_us), both(forward.yardstick_us, backward.yardstick_us),
        forward.yardstick_us > 0 ? text("(speed-up over {})", forward.run.problem.op->declared.yardstick)
                                 : "(speed-up over the default)");
  if (!outcome.searched) remarks += "Already tuned; --force searches again.\n";
  return text("{} on {}, {}\n{}{}\n", printable(title_of(forward.run)), device.key(),
              forward.run.real_sample ? "real indices" : "generated indices", table.text(), remarks);
}

}  // namespace sparsesmith::cli
