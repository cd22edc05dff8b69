#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/family.hpp"
#include "core/numbers.hpp"

namespace sparsesmith {

/// A config as a strategy sees it: a family's number, and the rank of each parameter's value.
struct Point {
  std::size_t branch = 0;
  std::vector<std::uint16_t> ranks;

  auto operator<=>(const Point&) const = default;
};

struct Branch {
  std::string family;
  std::vector<Parameter> parameters;
};

/// Everything that a strategy may choose from: live families, or a recording.
class SearchSpace {
 public:
  virtual ~SearchSpace() = default;

  const std::vector<Branch>& branches() const { return branches_; }

  virtual bool is_legal(const Point& point) const = 0;

  /// Up to `count` distinct legal points of a branch, drawn evenly, in random order.
  virtual std::vector<Point> sample(std::size_t branch, std::size_t count, Random& random) const;

  /// The cost model's time for a legal point; 0 where there is no model.
  virtual double estimate(const Point& /*point*/) const { return 0; }

  /// The steps whose kernels a legal point would have compiled. A recording has none.
  virtual std::vector<Step> compiled_steps(const Point& /*point*/) const { return {}; }

  /// How many points of a branch a strategy can afford to draw at the start.
  virtual std::size_t pool_size() const { return 1000; }

  Config config_of(const Point& point) const;
  std::optional<Point> point_of(const Config& config) const;

  /// The points, legal or not, that differ in one parameter.
  std::vector<Point> neighbours(const Point& point) const;

 protected:
  std::vector<Branch> branches_;
};

class CatalogSpace final : public SearchSpace {
 public:
  /// The catalog must outlive this.
  explicit CatalogSpace(const Catalog& catalog);

  bool is_legal(const Point& point) const override { return catalog_.admit(config_of(point)).has_value(); }
  double estimate(const Point& point) const override;
  std::vector<Step> compiled_steps(const Point& point) const override;

 private:
  const Catalog& catalog_;
};

}  // namespace sparsesmith
