#include "cli/selection.hpp"
#include "core/text.hpp"
#include "tuning/inspection.hpp"

namespace sparsesmith::cli {

int verify_command(const Invocation& invocation) {
  int status = 0;
  for_each_selected(invocation,
                    [&](Device& device, const std::vector<Winner>& winners, const Workload& workload) {
                      Inspection inspection(invocation.platform, device, winners, workload, /*awkward=*/true);
                      const std::string wrong = inspection.verify();
                      print(text("{} on {}: {}\n", workload.title(), device.info().key(),
                                 wrong.empty() ? "ok" : "WRONG: " + wrong));
                      for (const Direction direction : workload.problem.directions()) {
                        const Choice& choice = inspection.choice(direction);
                        print(text("  {:8}  {:13}  {}\n", name_of(direction), name_of(choice.route),
                                   choice.candidate.config.text()));
                      }
                      if (!wrong.empty()) status = 1;
                    });
  return status;
}

}  // namespace sparsesmith::cli
