#include "tuner/search_space.hpp"

#include <algorithm>
#include <unordered_map>

#include "tuner/cost_model.hpp"

namespace sparsesmith {

std::vector<Point> SearchSpace::sample(std::size_t branch, std::size_t count, Random& random) const {
  const std::vector<Parameter>& parameters = branches_[branch].parameters;
  std::size_t total = 1;
  for (const Parameter& parameter : parameters) total *= parameter.values.size();
  // A Fisher-Yates shuffle of all combinations that stores only the swaps made so far.
  std::unordered_map<std::size_t, std::size_t> moved;
  const auto at = [&](std::size_t i) { return moved.contains(i) ? moved[i] : i; };
  std::vector<Point> points;
  for (std::size_t drawn = 0; drawn < total && points.size() < count; ++drawn) {
    const std::size_t pick = drawn + random.below(total - drawn);
    std::size_t code = at(pick);
    moved[pick] = at(drawn);
    Point point{branch, {}};
    for (const Parameter& parameter : parameters) {
      point.ranks.push_back(static_cast<std::uint16_t>(code % parameter.values.size()));
      code /= parameter.values.size();
    }
    if (is_legal(point)) points.push_back(std::move(point));
  }
  return points;
}

Config SearchSpace::config_of(const Point& point) const {
  const Branch& branch = branches_[point.branch];
  Config config(branch.family);
  for (std::size_t i = 0; i < point.ranks.size(); ++i) {
    config.set(branch.parameters[i].name, branch.parameters[i].values[point.ranks[i]]);
  }
  return config;
}

std::optional<Point> SearchSpace::point_of(const Config& config) const {
  const auto branch = std::ranges::find(branches_, config.family(), &Branch::family);
  if (branch == branches_.end() || branch->parameters.size() != config.values().size()) return std::nullopt;
  Point point{static_cast<std::size_t>(branch - branches_.begin()), {}};
  for (const Parameter& parameter : branch->parameters) {
    const auto value = std::ranges::find_if(
        parameter.values, [&](const std::string& v) { return config.is(parameter.name, v); });
    if (value == parameter.values.end()) return std::nullopt;
    point.ranks.push_back(static_cast<std::uint16_t>(value - parameter.values.begin()));
  }
  return point;
}

std::vector<Point> SearchSpace::neighbours(const Point& point) const {
  std::vector<Point> found;
  for (std::size_t i = 0; i < point.ranks.size(); ++i) {
    for (std::size_t rank = 0; rank < branches_[point.branch].parameters[i].values.size(); ++rank) {
      if (rank != point.ranks[i]) found.emplace_back(point).ranks[i] = static_cast<std::uint16_t>(rank);
    }
  }
  return found;
}

double CatalogSpace::estimate(const Point& point) const {
  return estimate_us(catalog_.admit(config_of(point)).value().plan, catalog_.target());
}

std::vector<Step> CatalogSpace::compiled_steps(const Point& point) const {
  if (catalog_.target().device.kind == DeviceKind::cpu) return {};
  return catalog_.admit(config_of(point)).value().plan.steps;
}

CatalogSpace::CatalogSpace(const Catalog& catalog) : catalog_(catalog) {
  for (const Catalog::Entry& entry : catalog.entries()) {
    branches_.push_back({std::string(entry.family->name()), entry.space.parameters});
  }
}

}  // namespace sparsesmith
