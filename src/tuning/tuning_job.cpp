#include "tuning/tuning_job.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "runtime/choice.hpp"
#include "tuner/schedule.hpp"
#include "tuning/direction_search.hpp"
#include "workload/sample.hpp"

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
    try {
      search_and_save();
    } catch (const Error&) {
      // Where no candidate was sound, neither pass is worth resuming: the cause may be gone next time.
      if (std::ranges::any_of(passes(), &DirectionSearch::has_given_up))
        std::ranges::for_each(passes(), &DirectionSearch::abandon);
      throw;
    }
  }

 private:
  void search_and_save() {
    const TuningRequest& request = context_.request;
    for (DirectionSearch* pass : passes()) pass->expect_default();
    context_.device.expect_tuning();
    const auto batches = request.batches.valid() ? request.batches : request.workload.start_batches();
    Facts facts = measure_ceilings(context_.device, request.max_bytes);
    const bool has_records = request.workload.problem.op->declared.records.has_value();
    std::future<Facts> of_batch = std::async(
        std::launch::async, [=] { return has_records ? Facts() : facts_of(batches.get().front()); });
    if (const Workload& workload = request.workload; workload.sample && !workload.sample_is_kept) {
      packed_sample_ = std::async(std::launch::async,
                                  [rows = workload.sample] { return pack_rows(within_sample_limit(*rows)); });
    }
    Fixture fixture(context_.device, request.workload.problem, batches.get(),
                    {.seed = request.seed, .max_bytes = request.max_bytes});
    search(fixture);
    facts.merge(of_batch.get());
    for (DirectionSearch* pass : passes()) pass->add_facts(facts);

    const auto out_of_time = [&] { return context_.platform.clock() > end(); };
    forward_.pick_finalists();
    forward_.race_finalists(fixture, out_of_time);
    std::size_t forward = promote(forward_.timings(), 0);
    if (!backward_) return save({forward_.winner(forward)}, {&forward_.finalists()[forward].loaded});
    if (fixture.has_saved_state()) backward_->set_partner(forward_.finalists()[forward].loaded);
    backward_->pick_finalists();
    backward_->race_finalists(fixture, out_of_time);
    std::size_t backward = promote(backward_->timings(), 0);
    if (fixture.has_saved_state()) race_pairs(fixture, forward, backward);

    const Lineup pair{&forward_.finalists()[forward].loaded, &backward_->finalists()[backward].loaded};
    const std::string wrong = fixture.verify(pair[0], pair[1]);
    if (!wrong.empty()) fail(Failure::tuning, "the winners fail together, so neither was stored: {}", wrong);
    save({forward_.winner(forward), backward_->winner(backward)}, pair);
  }

  /// A little is kept back for storing the winners and shutting down.
  double end() const { return start_ + context_.request.budget_s * 0.96; }

  std::vector<DirectionSearch*> passes() {
    return backward_ ? std::vector{&forward_, &*backward_} : std::vector{&forward_};
  }

  void search(Fixture& fixture) {
    std::vector<Search*> searches;
    for (DirectionSearch* pass : passes()) searches.push_back(&pass->begin(fixture));
    if (fixture.has_saved_state()) {
      // The forward default is timed while backward's compiles. Its saved state is checked among the
      // finalists.
      if (!searches[0]->is_done()) searches[0]->step();
      backward_->set_partner(forward_.sound_guess());
      forward_.set_partner(backward_->sound_guess());
    }
    const auto leave_time_for_finals = [&] {
      constexpr double finalists = 6, overhead_s = 0.15, largest_share = 0.15;
      double finals_s = overhead_s;
      for (const Search* search : searches) finals_s += final_rounds * finalists * search->best_us() / 1e6;
      for (Search* search : searches)
        search->set_deadline(end() - std::min(finals_s, largest_share * context_.request.budget_s));
    };
    leave_time_for_finals();
    share_device(searches, [&] { return pool_.has_backlog(); }, leave_time_for_finals);
    pool_.cancel_waiting();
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
      return "were tuned on a real sample, which outranks generated indices. This cache does not have it, so "
             "give --sample";
    const auto is_clean = [](const Winners& winners) {
      return std::ranges::all_of(winners, &std::string::empty, &Winner::noise);
    };
    return is_clean(stored) && !is_clean(found) ? "were timed cleanly, and this run was not" : "";
  }

  void save(Winners found, const Lineup& plans) {
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (plans[i]->plan.waits()) found[i].run.facts["wait_us"] = text("{:.1f}", context_.device.wait_us());
    }
    Store& store = context_.store;
    Workload any_indices = context_.request.workload;
    any_indices.sample = nullptr;

    const std::string sample = packed_sample_.valid() ? packed_sample_.get() : "";
    store.atomically([&] {
      for (const Winner& winner : found) store.finish_run(winner.run);
      store.forget_miss(found[0].run.device, any_indices.problem);
      const auto stored = settled_winners(context_.platform, context_.device.info(),
                                          context_.device.compiler(), store, any_indices);
      if (stored) forget_drift(*stored);
      if (const std::string reason = stored ? reason_to_keep(*stored, found) : ""; !reason.empty()) {
        context_.observer.on_note("the stored winners stay: they " + reason);
        return;
      }
      for (const Winner& winner : found) store.put_winner(winner);
      for (const Loaded* plan : plans) save_binaries(*plan);
      if (sample.empty()) return;
      if (const std::string refusal = store.why_no_sample_of(any_indices.problem); !refusal.empty())
        context_.observer.on_note(refusal);
      store.put_sample(found[0].run.device, any_indices.problem, sample,
                       is_degenerate(*context_.request.workload.sample));
    });
  }

  /// This tune has answered it, and it would otherwise put the problem on every later agenda.
  void forget_drift(const Winners& winners) {
    for (const LiveTiming& live : context_.store.live()) {
      for (const Winner& winner : winners) {
        if (has_drifted(live, tuned_us_at(winner, live)))
          context_.store.forget_live(live.device, live.problem);
      }
    }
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
  std::future<std::string> packed_sample_;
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
  TuningJob job(platform, device, store, request, observer);
  job.run();
  observer.on_stored();
}

}  // namespace sparsesmith
