#include "core/text.hpp"
#include "report/escape.hpp"
#include "report/formats.hpp"

namespace sparsesmith {

std::string csv_report(const Report& report) {
  std::string sheet =
      "device,compiler,label,preset,op,direction,inputs,width,max_active,batch,problem,workload,family,"
      "config,"
      "status,winner,time_us,spread,samples,registers,shared_bytes,occupancy,elapsed_s,log\r\n";
  for (const Result& result : report.results) {
    const Run& run = result.run;
    const Problem& problem = run.problem;
    const std::optional<IndexShape> shape = problem.op->index_shape(problem);
    const std::string start =
        text("{},{},{},{},{},{},{},{},{},{}", csv_text(run.device), csv_text(run.compiler),
             csv_text(run.label), csv_text(run.preset), problem.op->name(), name_of(problem.direction),
             shape ? text("{},{},{}", shape->table_rows, shape->table_width, shape->row_length) : ",,",
             run.batch, csv_text(problem.key()), csv_text(run.workload));
    const Trial* winning = result.winning_trial();
    for (const Trial& trial : result.trials) {
      sheet +=
          text("{},{},{},{},{:d},{},{:.4f},{},{},{},{:.3f},{:.3f},{}\r\n", start,
               csv_text(family_of(trial.config)), csv_text(trial.config), name_of(trial.verdict),
               &trial == winning, trial.ok() ? text("{:.3f}", trial.timing.time_us) : "", trial.timing.spread,
               trial.timing.samples, trial.resources.registers, trial.resources.shared_bytes,
               trial.resources.occupancy, trial.elapsed_s, csv_text(trial.log));
    }
  }
  return sheet;
}

}  // namespace sparsesmith
