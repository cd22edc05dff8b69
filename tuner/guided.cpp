#include "tuner/guided.hpp"

#include <algorithm>
#include <numbers>

#include "tuner/cost_model.hpp"

namespace sparsesmith {
namespace {

constexpr std::size_t most_observed = 256, kept_when_full = 192;
constexpr std::size_t tiling_picks = 24;
/// A point that is expected to have this share of the best speed is worth the risk of a spill.
constexpr double promising_speed = 0.85;
/// Fitted weights make a model surer than it should be, so its deviations are widened. They are widened
/// less when families are compared, or one that has hardly been tried would always seem the most promising.
constexpr double boldness_in_family = 2.7, boldness_across_families = 1.2;

double expected_improvement(double mean, double deviation, double best) {
  const double z = (mean - best) / deviation;
  // Far out, erfc's result cancels with the other term; this keeps the order.
  if (z < -6) return deviation * 1e-10 / (z * z);
  return deviation * (z * std::erfc(-z / std::numbers::sqrt2) / 2 +
                      std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi));
}

}  // namespace

GuidedSearch::GuidedSearch(const SearchSpace& space, std::uint64_t seed) : Strategy(space, seed) {
  for (const Branch& branch : space.branches()) models_.push_back({GaussianProcess(branch)});
}

std::size_t GuidedSearch::add_option(const Point& point) {
  Model& model = models_[point.branch];
  const auto [found, is_new] = model.numbers.emplace(point, model.options.size());
  if (is_new) {
    const double estimate = space_.estimate(point);
    if (estimate > 0) model.best_estimate = std::min(model.best_estimate, estimate);
    model.options.push_back({point, estimate});
    model.process.add_candidate(point, estimate > 0 ? std::log(estimate) : 0);
  }
  return found->second;
}

void GuidedSearch::fill_pool(std::size_t branch) {
  if (std::exchange(models_[branch].sampled, true)) return;
  for (const Point& point : space_.sample(branch, space_.pool_size(), random_)) add_option(point);
}

/// A random sample of a large space holds almost nothing near a good point, so the pool grows there.
void GuidedSearch::explore_around(const Point& point, std::size_t mutations) {
  const std::vector<Parameter>& parameters = space_.branches()[point.branch].parameters;
  std::vector<Point> nearby = space_.neighbours(point);
  for (std::size_t i = 0; i < mutations && !parameters.empty(); ++i) {
    Point& mutant = nearby.emplace_back(point);
    for (std::size_t changes = 2 + i % 2; changes > 0; --changes) {
      const std::size_t p = random_.below(parameters.size());
      mutant.ranks[p] = static_cast<std::uint16_t>(random_.below(parameters[p].values.size()));
    }
  }
  for (const Point& other : nearby) {
    if (!models_[point.branch].numbers.contains(other) && space_.is_legal(other)) add_option(other);
  }
}

void GuidedSearch::on_taken(const Point& point) {
  const std::size_t number = add_option(point);
  Model& model = models_[point.branch];
  model.options[number].taken = true;
  model.taken.push_back(number);
  model.process.observe(number);
}

void GuidedSearch::on_result(const Point& point, std::optional<double> time_us) {
  Model& model = models_[point.branch];
  const std::size_t number = model.numbers.at(point);
  model.options[number].time_us = time_us.value_or(HUGE_VAL);
  ++model.results;
  if (!time_us) return;
  best_us_ = std::min(best_us_, *time_us);
  const double family_best = model.best ? model.options[*model.best].time_us : HUGE_VAL;
  if (*time_us < family_best) model.best = number;
  if (*time_us < 1.03 * family_best) explore_around(point, *time_us < family_best ? 200 : 0);
}

/// Speed rather than time, so that the many slow points lie close together and the model
/// spends its effort on the fast ones. A failure says little about its neighbours and is
/// left unknown.
double GuidedSearch::value_of(const Option& option) const {
  return std::isfinite(option.time_us) ? best_us_ / option.time_us : NAN;
}

void GuidedSearch::refit(Model& model) {
  model.results_at_fit = model.results;
  std::vector<std::size_t> measured, pending;
  for (const std::size_t number : model.taken) {
    if (std::isnan(model.options[number].time_us)) pending.push_back(number);
    if (std::isfinite(model.options[number].time_us)) measured.push_back(number);
  }
  if (measured.size() > kept_when_full) {
    // The fastest, and an even share of the rest so that it remembers where not to go.
    std::ranges::stable_sort(measured, {}, [&](std::size_t number) { return model.options[number].time_us; });
    constexpr std::size_t half = kept_when_full / 2;
    for (std::size_t i = 0; i < half; ++i)
      measured[half + i] = measured[half + i * (measured.size() - half) / half];
    measured.resize(kept_when_full);
  }
  if (measured.size() < 4) return;
  std::vector<double> values(measured.size());
  std::ranges::transform(measured, values.begin(),
                         [&](std::size_t number) { return value_of(model.options[number]); });
  pending.insert(pending.begin(), measured.begin(), measured.end());
  model.process.refit(measured, values, pending);
}

bool GuidedSearch::is_open(const Model& model, const Option& option, Level level) const {
  if (option.taken || option.estimate > hopeless_estimate * model.best_estimate) return false;
  if (level == Level::fine || model.taken.empty()) return true;
  const Point& anchor = model.options[model.best.value_or(model.taken.front())].point;
  const std::vector<Parameter>& parameters = space_.branches()[anchor.branch].parameters;
  for (std::size_t p = 0; p < parameters.size(); ++p) {
    if (parameters[p].level > level && option.point.ranks[p] != anchor.ranks[p]) return false;
  }
  return true;
}

/// Before a model is worth asking: the better estimate of a few points drawn at random.
const GuidedSearch::Option* GuidedSearch::opening_pick(const Model& model) {
  std::vector<const Option*> open;
  for (const Option& option : model.options) {
    if (is_open(model, option, Level::fine)) open.push_back(&option);
  }
  const Option* pick = nullptr;
  for (int draws = 0; draws < 16 && !open.empty();) {
    const Option*& drawn = open[random_.below(open.size())];
    if (is_risky(drawn->point)) {
      drawn = open.back();
      open.pop_back();
      continue;
    }
    ++draws;
    if (pick == nullptr || drawn->estimate < pick->estimate) pick = drawn;
  }
  return pick;
}

GuidedSearch::Pick GuidedSearch::best_pick(Model& model) {
  const std::size_t interval = std::clamp<std::size_t>(model.results_at_fit / 5, 2, 48);
  if (model.results >= model.results_at_fit + interval || model.process.observed().size() > most_observed)
    refit(model);
  std::vector<double> values;
  for (const std::size_t number : model.process.observed()) values.push_back(value_of(model.options[number]));
  const auto [mean, deviation] = model.process.predict(values);

  const Level first = model.taken.size() < 4              ? Level::fusion
                      : model.taken.size() < tiling_picks ? Level::tiling
                                                          : Level::fine;
  Pick pick;
  for (const Level level : {Level::fusion, Level::tiling, Level::fine}) {
    if (level < first || pick.option != nullptr) continue;
    double best_gain = -1;
    float best_mean = -HUGE_VALF, best_deviation = 0;
    for (std::size_t i = 0; i < model.options.size(); ++i) {
      // The gain rises with both, so most candidates need no more thought.
      if ((mean[i] <= best_mean && deviation[i] <= best_deviation) ||
          !is_open(model, model.options[i], level) ||
          is_risky(model.options[i].point, model.best && mean[i] > promising_speed))
        continue;
      pick.gain =
          std::max(pick.gain, expected_improvement(mean[i], boldness_across_families * deviation[i], 1));
      const double gain = expected_improvement(mean[i], boldness_in_family * deviation[i], 1);
      if (gain <= best_gain) continue;
      best_gain = gain;
      pick.option = &model.options[i];
      std::tie(best_mean, best_deviation) = std::pair(mean[i], deviation[i]);
    }
  }
  return pick;
}

std::optional<Point> GuidedSearch::choose() {
  const std::size_t opening = models_.size() == 1 ? 5 : 2;
  for (std::size_t branch = 0; branch < models_.size(); ++branch) fill_pool(branch);
  for (const Model& model : models_) {
    if (model.taken.size() >= opening && best_us_ < HUGE_VAL) continue;
    // With no result in yet, the first family, which has the highest priority, goes on filling the queue.
    if (model.taken.size() >= opening && &model != &models_.front()) continue;
    if (const Option* option = opening_pick(model)) return option->point;
  }

  // Now and then the leading family sits out, in case another only started badly.
  const bool leader_rests = ++turn_ % 8 == 0;
  Pick best, of_leader;
  for (Model& model : models_) {
    const double family_best = model.best ? model.options[*model.best].time_us : best_us_;
    if (family_best > 3 * best_us_ && model.results >= 4) continue;
    const Pick pick = best_pick(model);
    Pick& holder = leader_rests && model.best && family_best == best_us_ ? of_leader : best;
    if (pick.gain > holder.gain) holder = pick;
  }
  if (best.option == nullptr) best = of_leader;
  return best.option != nullptr ? std::optional(best.option->point) : draw();
}

}  // namespace sparsesmith
