#include "tuning/tuning_job.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "runtime/choice.hpp"
#include "tuning/direction_search.hpp"

namespace sparsesmith {
namespace {

/// The holder stays unless another is faster beyond noise.
std::size_t promote(const std::vector<Timing>& timings, std::size_t holder) {
  const auto fastest = std::ranges::min_element(timings, {}, &Timing::time_us);
  return beats(*fastest, timings[holder]) ? static_cast<std::size_t>(fastest - timings.begin()) : holder;
}

class TuningJob {
 public:
  TuningJob(const Platform& platform, Device& device, Store& store, const TuningRequest& request,
            TuningObserver& observer)
      : start_(platform.clock() - request.spent_s),
        pool_(device, request.one_at_a_time ? 0 : std::max(1, usable_cores() - 1), observer),
        context_{platform, device, store, request, observer, pool_},
        forward_(context_, Direction::forward) {
    if (request.workload.problem.directions().size() > 1) backward_.emplace(context_, Direction::backward);
  }

  void run() {
    const TuningRequest& request = context_.request;
    const std::vector<IndexRows> batches = request.workload.batches();
    Facts facts = facts_of(batches.front());
    facts.merge(measure_ceilings(context_.device, request.max_bytes));
    Fixture fixture(context_.device, request.workload.problem, batches,
                    {.seed = request.seed, .max_bytes = request.max_bytes});
    forward_.begin(facts);
    if (backward_) backward_->begin(facts);
    const auto out_of_time = [&] { return context_.platform.clock() > end(); };
    std::optional<Loaded> partner;
    if (fixture.has_saved_state())
      partner = backward_->sound_guess(fixture, forward_.sound_guess(fixture, std::nullopt));

    // Backward has more families and takes longer, so it gets more of the time, and whatever forward leaves.
    forward_.search(fixture, partner, share_of_rest(backward_ ? 0.36 : 0.9));
    forward_.race_finalists(fixture, out_of_time);
    std::size_t forward = promote(forward_.timings(), 0);
    if (!backward_) return save({forward_.winner(forward)}, {&forward_.finalists()[forward].loaded});
    if (partner) partner = forward_.finalists()[forward].loaded;
    backward_->search(fixture, partner, share_of_rest(0.9));
    backward_->race_finalists(fixture, out_of_time);
    std::size_t backward = promote(backward_->timings(), 0);
    if (partner) race_pairs(fixture, forward, backward);

    const Lineup pair{&forward_.finalists()[forward].loaded, &backward_->finalists()[backward].loaded};
    const std::string wrong = fixture.verify(pair[0], pair[1]);
    if (!wrong.empty()) fail(Failure::tuning, "the winners fail together, so neither was stored: {}", wrong);
    save({forward_.winner(forward), backward_->winner(backward)}, pair);
  }

 private:
  /// A little is kept back for storing the winners and shutting down.
  double end() const { return start_ + context_.request.budget_s * 0.96; }

  double share_of_rest(double share) const {
    const double now = context_.platform.clock();
    return now + share * (end() - now);
  }

  /// What forward saves decides what backward must work out again, so the best forward pass of each format
  /// meets the leading backward passes, and the pairs are timed whole.
  void race_pairs(Fixture& fixture, std::size_t& forward, std::size_t& backward) {
    std::map<std::string, std::size_t> by_format{{format_of(forward), forward}};
    for (const std::size_t index : forward_.ranking()) by_format.emplace(format_of(index), index);
    if (by_format.size() == 1) return;
    std::vector<std::size_t> leaders = backward_->ranking();
    leaders.resize(std::min<std::size_t>(leaders.size(), 3));

    std::vector<std::pair<std::size_t, std::size_t>> pairs{{forward, backward}};
    for (const auto& [format, index] : by_format) {
      for (const std::size_t leader : leaders) {
        if (std::pair(index, leader) != pairs.front()) pairs.emplace_back(index, leader);
      }
    }
    std::vector<Lineup> lineups(pairs.size());
    std::ranges::transform(pairs, lineups.begin(), [&](const auto& pair) {
      return Lineup{&forward_.finalists()[pair.first].loaded, &backward_->finalists()[pair.second].loaded};
    });
    const auto out_of_time = [&] { return context_.platform.clock() > end(); };
    const std::string format_timed = format_of(forward);
    std::tie(forward, backward) =
        pairs[promote(time_lineups(fixture, lineups, final_rounds, out_of_time), 0)];
    if (format_of(forward) == format_timed) return;
    fixture.device().run({fixture.launch(forward_.finalists()[forward].loaded, 0)});
    backward_->race_finalists(fixture, out_of_time);
  }

  std::string format_of(std::size_t forward) const {
    return context_.request.workload.problem.op->saved_format(forward_.finalists()[forward].config);
  }

  /// Why the stored pair should stay although the search has another; empty if it should not.
  std::string reason_to_keep(const Winners& stored, const Winners& found) const {
    if (stored[0].run.real_sample && !found[0].run.real_sample)
      return "were tuned on a real sample, which outranks generated indices";
    const auto is_clean = [](const Winners& winners) {
      return std::ranges::all_of(winners, &std::string::empty, &Winner::noise);
    };
    return is_clean(stored) && !is_clean(found) ? "were timed cleanly, and this run was not" : "";
  }

  void save(const Winners& found, const Lineup& plans) {
    Store& store = context_.store;
    Workload any_indices = context_.request.workload;
    any_indices.sample = nullptr;

    store.atomically([&] {
      for (const Winner& winner : found) store.finish_run(winner.run);
      store.forget_miss(found[0].run.device, any_indices.problem);
      const auto stored = settled_winners(context_.platform, context_.device.info(),
                                          context_.device.compiler(), store, any_indices);
      if (const std::string reason = stored ? reason_to_keep(*stored, found) : ""; !reason.empty()) {
        context_.observer.on_note("the stored winners stay: they " + reason);
        return;
      }
      for (const Winner& winner : found) store.put_winner(winner);
      for (const Loaded* plan : plans) save_binaries(*plan);
    });
  }

  void save_binaries(const Loaded& loaded) {
    for (std::size_t i = 0; i < loaded.binaries.size(); ++i) {
      if (loaded.binaries[i]->image.empty()) continue;
      context_.store.put_binary(context_.platform.sources->fingerprint(loaded.plan.steps[i].kernel),
                                context_.device.info().architecture, *loaded.binaries[i]);
    }
  }

  double start_;
  CompilePool pool_;
  TuningContext context_;
  DirectionSearch forward_;
  std::optional<DirectionSearch> backward_;
};

}  // namespace

std::optional<Winners> settled_winners(const Platform& platform, const DeviceInfo& device,
                                       const std::string& compiler, const Store& store,
                                       const Workload& workload) {
  Winners winners;
  for (const Direction direction : workload.problem.directions()) {
    const Problem problem = workload.problem.facing(direction);
    const Choice best = rank_choices(platform.catalog(problem, device), *platform.sources, compiler,
                                     store.winners_like(device.key(), problem))
                            .front();
    if (best.route != Route::winner || (workload.sample && !best.winner->run.real_sample))
      return std::nullopt;
    winners.push_back(*best.winner);
  }
  return winners;
}

void tune(const Platform& platform, Device& device, Store& store, const TuningRequest& request,
          TuningObserver& observer) {
  TuningJob(platform, device, store, request, observer).run();
}

}  // namespace sparsesmith
