#include "tuning/direction_search.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/error.hpp"
#include "runtime/choice.hpp"

namespace sparsesmith {
namespace {

constexpr std::size_t gpu_lookahead = 16;
constexpr std::size_t patience = 300;
constexpr std::size_t most_seeds = 6;
constexpr std::size_t most_challengers = 6;

/// How unlike two problems are, for borrowing a winner as a seed.
double distance(const Problem& a, const Problem& b) {
  const auto apart = [](std::int64_t x, std::int64_t y) {
    return std::abs(std::log2(static_cast<double>(x + 1) / static_cast<double>(y + 1)));
  };
  double sum =
      apart(a.most_rows(), b.most_rows()) / 2 + (a.op == b.op ? 0 : 1) + (a.alignment == b.alignment ? 0 : 2);
  if (const auto x = a.op->index_shape(a), y = b.op->index_shape(b); x && y)
    sum += apart(x->table_width, y->table_width) + apart(x->row_length, y->row_length) +
           apart(x->table_rows, y->table_rows) / 2;
  return sum;
}

}  // namespace

DirectionSearch::DirectionSearch(const TuningContext& context, Direction direction)
    : context_(context),
      catalog_(context.platform.catalog(context.request.workload.problem.facing(direction),
                                        context.device.info())),
      guesses_(catalog_.guesses()),
      space_(catalog_) {
  const TuningRequest& request = context.request;
  run_ = {.uid = "",
          .device = context.device.info().key(),
          .compiler = context.device.compiler(),
          .problem = catalog_.target().problem,
          .batch = request.workload.batch,
          .preset = request.workload.preset,
          .workload = request.workload.id(),
          .real_sample = request.workload.sample != nullptr,
          .label = request.label,
          .seed = request.seed,
          .strategy = request.strategy,
          .budget_s = request.budget_s,
          .facts = facts_of(context.device.info())};

  const Choice incumbent = rank_choices(catalog_, *context.platform.sources, run_.compiler,
                                        context.store.winners_like(run_.device, run_.problem))
                               .front();
  if (incumbent.route == Route::winner) required_.push_back(incumbent.candidate.config);
  for (const Candidate& guess : guesses_) {
    const bool needed =
        &guess == &guesses_.front() || guess.config.family() == run_.problem.op->declared.yardstick;
    if (needed && std::ranges::count(required_, guess.config) == 0) required_.push_back(guess.config);
  }
  // A stale or borrowed winner holds no title, but it is what launches run until this tune ends.
  if (std::ranges::count(required_, incumbent.candidate.config) == 0)
    required_.push_back(incumbent.candidate.config);
  find_unfinished_run();
}

bool DirectionSearch::is_required(const Trial& trial) const {
  return std::ranges::count(required_, trial.config, &Config::text) > 0;
}

void DirectionSearch::find_unfinished_run() {
  for (const Run& run : context_.store.runs_of(run_.device, run_.problem)) {
    if (run.finished || std::tie(run.compiler, run.batch, run.workload, run.seed, run.strategy) !=
                            std::tie(run_.compiler, run_.batch, run_.workload, run_.seed, run_.strategy)) {
      continue;
    }
    std::vector<Trial> trials = context_.store.trials(run.id);
    const bool current = std::ranges::all_of(trials, [&](const Trial& trial) {
      const auto candidate = catalog_.admit(std::string_view(trial.config));
      return candidate && context_.platform.sources->fingerprint(candidate->plan) == trial.source;
    });
    if (!current) continue;
    std::tie(run_.id, run_.uid, run_.started_at) = std::tie(run.id, run.uid, run.started_at);
    known_ = std::move(trials);
    std::erase_if(known_, [&](const Trial& trial) {
      return is_required(trial) &&
             (trial.verdict == Verdict::spills || trial.verdict == Verdict::out_of_memory);
    });
    return;
  }
}

double DirectionSearch::handicap_us(const Config& config) const {
  const std::optional<Candidate> candidate = catalog_.admit(config);
  return candidate && candidate->plan.waits() ? wait_handicap_us : 0;
}

void DirectionSearch::expect_default() {
  // A resumed search may have found that the default brings its compiler down.
  if (known_.empty())
    context_.pool.start(guesses_.front().plan, {run_.problem.direction, guesses_.front().config.text()});
}

Search& DirectionSearch::begin(Fixture& fixture) {
  if (run_.id == 0) context_.store.begin_run(run_);
  context_.observer.on_run(run_);
  if (!known_.empty()) {
    context_.observer.on_note(
        text("resuming the {} search after {} trials", name_of(run_.problem.direction), known_.size()));
  }
  const auto on_trial = [this](const Trial& trial) {
    record(trial);
    watch_for_interference();
  };
  SearchOptions options{.required = required_,
                        .seeds = related_winners(),
                        .known = known_,
                        .clock = context_.platform.clock,
                        .handicap_us = [this](const Config& config) { return handicap_us(config); },
                        .on_trial = on_trial};
  for (const Candidate& guess : guesses_) options.seeds.push_back(guess.config);
  if (run_.strategy != "exhaustive") options.patience = patience;
  if (context_.device.info().kind == DeviceKind::cuda) options.lookahead = gpu_lookahead;
  bench_.emplace(catalog_, *context_.platform.sources, context_.pool, fixture, context_.observer,
                 std::nullopt);
  bench_->insist_on(required_);
  strategy_ = make_strategy(run_.strategy, space_, run_.seed);
  return search_.emplace(space_, *strategy_, *bench_, options);
}

void DirectionSearch::record(const Trial& trial) {
  context_.store.add_trial(run_.id, trial);
  context_.observer.on_trial(run_.problem.direction, trial);
  // Without the time of the default and the incumbent, a winner could be slower than either.
  if (trial.verdict == Verdict::out_of_memory && is_required(trial))
    throw Error(Failure::out_of_memory, trial.log);
}

void DirectionSearch::give_up(const Trial& first, std::size_t count) {
  has_given_up_ = true;
  fail(first.verdict == Verdict::out_of_memory ? Failure::out_of_memory : Failure::tuning,
       "none of the {} {} candidates can be used; the first, {}, gave {}: {}", count,
       name_of(run_.problem.direction), first.config, name_of(first.verdict), first.log);
}

Loaded DirectionSearch::sound_guess() {
  for (const Candidate& guess : guesses_) {
    if (std::ranges::any_of(
            known_, [&](const Trial& trial) { return trial.config == guess.config.text() && !trial.ok(); }))
      continue;
    const Trial trial = bench_->admit(guess.config);
    if (trial.ok()) return bench_->admitted();
    record(trial);
    known_.push_back(trial);
  }
  give_up(known_.front(), guesses_.size());
}

void DirectionSearch::watch_for_interference() {
  constexpr double period_s = 2;
  if (context_.platform.clock() < next_watch_) return;
  next_watch_ = context_.platform.clock() + period_s;
  ++watches_;
  if (const std::string cause = context_.device.interference(); !cause.empty()) {
    if (disturbed_watches_++ == 0) context_.observer.on_note("timings may be distorted: " + cause);
    search_noise_ = cause;
  }
}

std::vector<Config> DirectionSearch::related_winners() const {
  std::vector<Winner> winners = context_.store.winners();
  std::erase_if(winners,
                [&](const Winner& winner) { return winner.run.problem.direction != run_.problem.direction; });
  std::ranges::stable_sort(winners, {}, [&](const Winner& winner) {
    return distance(winner.run.problem, run_.problem) + (winner.run.device == run_.device ? 0 : 1);
  });
  std::vector<Config> seeds;
  for (const Winner& winner : winners) {
    if (seeds.size() == most_seeds) break;
    try {
      if (const auto fitted = catalog_.admit_nearest(Config::parse(winner.config)))
        seeds.push_back(fitted->config);
    } catch (const Error&) {
      continue;  // A damaged row is no seed, and no reason to stop.
    }
  }
  return seeds;
}

std::vector<Config> DirectionSearch::shortlist(std::vector<Trial> trials) const {
  // A config may have two trials, if it passed the search and later brought its worker down.
  std::set<std::string> failed;
  for (const Trial& trial : trials) {
    if (!trial.ok()) failed.insert(trial.config);
  }
  for (const Trial& trial : known_) {
    if (!trial.ok()) failed.insert(trial.config);
  }
  std::erase_if(trials, [&](const Trial& trial) { return failed.contains(trial.config); });
  for (Trial& trial : trials) trial.timing.time_us += handicap_us(Config::parse(trial.config));
  std::ranges::stable_sort(trials, {}, [](const Trial& trial) { return trial.timing.time_us; });

  std::vector<Config> configs = required_;
  std::erase_if(configs, [&](const Config& config) { return failed.contains(config.text()); });
  std::set<std::string> formats;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const Config config = Config::parse(trials[i].config);
    const bool close = i < most_challengers && trials[i].timing.time_us < 1.1 * trials[0].timing.time_us;
    const bool new_format = formats.insert(run_.problem.op->saved_format(config)).second;
    if ((close || new_format) && std::ranges::count(configs, config) == 0) configs.push_back(config);
  }
  return configs;
}

void DirectionSearch::pick_finalists() {
  const std::vector<Trial> trials = search_->trials();
  const std::vector<Config> configs = shortlist(trials);
  for (const Config& config : configs) bench_->expect(config);
  for (const Config& config : configs) {
    if (const Trial again = bench_->admit(config); again.ok()) {
      finalists_.push_back({config, bench_->admitted()});
    } else {
      record(again);
    }
  }
  if (finalists_.empty()) give_up(trials.front(), trials.size());
}

void DirectionSearch::race_finalists(Fixture& fixture, const std::function<bool()>& out_of_time) {
  constexpr int attempts = 3;
  std::vector<Lineup> lineups(finalists_.size());
  std::ranges::transform(finalists_, lineups.begin(),
                         [](const Finalist& finalist) { return Lineup{&finalist.loaded}; });
  for (int attempt = 0; attempt < attempts; ++attempt) {
    finals_noise_ = context_.device.interference();
    timings_ = time_lineups(fixture, lineups, final_rounds, out_of_time);
    if (finals_noise_.empty()) finals_noise_ = noise_after(context_.device, timings_[ranking().front()]);
    if (finals_noise_.empty()) return;
  }
}

std::vector<Timing> DirectionSearch::timings() const {
  std::vector<Timing> judged = timings_;
  for (std::size_t i = 0; i < judged.size(); ++i) judged[i].time_us += handicap_us(finalists_[i].config);
  return judged;
}

std::vector<std::size_t> DirectionSearch::ranking() const {
  const std::vector<Timing> judged = timings();
  std::vector<std::size_t> order(timings_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return judged[i].time_us; });
  return order;
}

double DirectionSearch::time_of(const std::function<bool(const Config&)>& matches) const {
  const auto found = std::ranges::find_if(finalists_, matches, &Finalist::config);
  return found == finalists_.end() ? 0
                                   : timings_[static_cast<std::size_t>(found - finalists_.begin())].time_us;
}

Winner DirectionSearch::winner(std::size_t finalist) const {
  return {
      run_, finalists_[finalist].config.text(),
      context_.platform.sources->fingerprint(finalists_[finalist].loaded.plan), timings_[finalist],
      time_of([&](const Config& config) { return config == guesses_.front().config; }),
      time_of([&](const Config& config) { return config.family() == run_.problem.op->declared.yardstick; }),
      // Clean finals cannot make up for a search that was misled for much of its time.
      finals_noise_.empty() && 3 * disturbed_watches_ > watches_ ? search_noise_ : finals_noise_};
}

}  // namespace sparsesmith
