#include "cli/selection.hpp"
#include "cli/vocabulary.hpp"
#include "core/error.hpp"
#include "report/json.hpp"
#include "report/tables.hpp"
#include "tuning/inspection.hpp"

namespace sparsesmith::cli {
namespace {

Json json_of(const Measurement& measured) {
  return timed_config(measured.config, measured.timing);
}

/// By direction.
std::array<std::vector<Candidate>, 2> admit_all(const Inspection& inspection, const Problem& problem,
                                                const std::vector<std::string>& configs) {
  std::array<std::vector<Candidate>, 2> admitted;
  for (const std::string& typed : configs) {
    std::string config = config_text_for(typed);
    if (!config.empty() && config.find('(') == std::string::npos) config += "()";
    bool legal = false;
    for (const Direction direction : problem.directions()) {
      if (auto candidate = inspection.complete(Config::parse(config), direction)) {
        admitted.at(static_cast<std::size_t>(direction)).push_back(std::move(*candidate));
        legal = true;
      }
    }
    require(legal, "{} is not a legal config for this problem and device", config);
  }
  return admitted;
}

}  // namespace

int bench_command(const Invocation& invocation) {
  Json results = Json::array();
  for_each_selected(
      invocation, [&](Device& device, const std::vector<Winner>& winners, const Workload& workload) {
        Inspection inspection(invocation.platform, device, winners, workload);
        const auto others = admit_all(inspection, workload.problem, invocation.options.configs);
        Table table({"pass", "route", ">winner", ">default",
                     text(">{}", yardstick_heading(*workload.problem.op)), ">speed-up", "kernel"});
        std::string remarks;
        for (const Direction direction : workload.problem.directions()) {
          const auto [route, chosen, built_in, yardstick, asked_for, noise] =
              inspection.bench(direction, others.at(static_cast<std::size_t>(direction)));
          const double yardstick_us = yardstick ? yardstick->timing.time_us : 0;
          table.add({std::string(name_of(direction)), std::string(name_of(route)),
                     time_text(chosen.timing.time_us), time_text(built_in.timing.time_us),
                     time_text(yardstick_us),
                     speedup_text(yardstick ? yardstick_us : built_in.timing.time_us, chosen.timing.time_us),
                     chosen.config});
          if (!noise.empty()) remarks += text("The {} times are noisy: {}.\n", name_of(direction), noise);
          Json configs = Json::array();
          for (const Measurement& other : asked_for) {
            table.add({std::string(name_of(direction)), "--config", time_text(other.timing.time_us), "", "",
                       "", other.config});
            configs.push_back(json_of(other));
          }
          results.push_back({{"device", device.info().key()},
                             {"preset", workload.preset},
                             {"problem", workload.problem.facing(direction).key()},
                             {"direction", name_of(direction)},
                             {"batch", workload.batch},
                             {"workload", workload.id()},
                             {"route", name_of(route)},
                             {"winner", json_of(chosen)},
                             {"default", json_of(built_in)},
                             {"classic", yardstick ? json_of(*yardstick) : Json()},
                             {"configs", configs},
                             {"noise", noise}});
        }
        if (!invocation.options.json)
          print(text("{} on {}, {}\n{}{}\n", workload.title(), device.info().key(), workload.id(),
                     table.text(), remarks));
      });
  if (invocation.options.json) print(document_text({{"version", 1}, {"results", results}}));
  return 0;
}

}  // namespace sparsesmith::cli
