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

 private:
  const Catalog& catalog_;
};

}  // namespace sparsesmith
