#include "tests/support/records.hpp"

#include "core/text.hpp"
#include "tests/support/devices.hpp"

namespace sparsesmith {

Problem problem_of(std::string_view fields, std::int64_t batch) {
  Problem problem = Problem::from(fields);
  problem.validate(batch);
  return problem;
}

Problem small_linear(std::int64_t batch, std::int64_t inputs) {
  return problem_of(text("op=sparse-linear inputs={} width=64 max_active=16", inputs), batch);
}

Winner store_winner(Store& store, const DeviceInfo& device, const Problem& problem,
                    const std::function<void(Winner&)>& change) {
  const Candidate guess = test_platform().catalog(problem, device).guesses().front();
  Winner winner{.run = {.device = device.key(),
                        .compiler = device.kind == DeviceKind::cpu ? "built-in" : "nvrtc 13.0",
                        .problem = problem,
                        .batch = problem.bucket,
                        .workload = "generated:halfka",
                        .strategy = "guided",
                        .budget_s = 60,
                        .finished = true,
                        .facts = facts_of(device)},
                .config = guess.config.text(),
                .source = test_platform().sources->fingerprint(guess.plan),
                .timing = {100, 0.01, 48},
                .default_us = 125,
                .yardstick_us = 400};
  if (change) change(winner);
  store.atomically([&] {
    store.begin_run(winner.run);
    store.add_trial(winner.run.id,
                    {.config = winner.config, .source = winner.source, .timing = winner.timing});
    store.put_winner(winner);
  });
  return winner;
}

}  // namespace sparsesmith
