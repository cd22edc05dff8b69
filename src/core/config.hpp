#pragma once

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sparsesmith {

/// A family and a value for each of its parameters.
class Config {
 public:
  using Values = std::map<std::string, std::string, std::less<>>;

  Config() = default;
  explicit Config(std::string_view family, Values values = {})
      : family_(family), values_(std::move(values)) {}

  const std::string& family() const { return family_; }
  const Values& values() const { return values_; }

  Config& set(const std::string& name, std::string value);
  Config& set(const std::string& name, int value) { return set(name, std::to_string(value)); }

  /// Throws if the parameter is absent or not a number.
  int number(std::string_view name) const;
  /// False if the parameter is absent.
  bool is(std::string_view name, std::string_view value) const;

  /// The canonical text: `family(a=1,b=word)`, names in order.
  std::string text() const;
  /// Accepts that text, with the parameters in any order.
  static Config parse(std::string_view canonical);
  /// As `parse`, but gives nothing for text that is no config.
  static std::optional<Config> if_well_formed(std::string_view canonical);

  bool operator==(const Config&) const = default;

 private:
  std::string family_;
  Values values_;
};

/// How far a parameter's choice reaches. A search settles the coarse ones first.
enum class Level { fusion, tiling, fine };

struct Parameter {
  std::string name;
  std::vector<std::string> values;  ///< Numbers ascend.
  Level level = Level::tiling;
};

/// The configs of one family for one problem on one device.
struct Space {
  std::vector<Parameter> parameters;
  /// Sees only configs whose values are all listed. Device limits are checked on the plan instead.
  std::function<bool(const Config&)> restriction = [](const Config&) { return true; };

  Space& numbers(std::string name, const std::vector<int>& values, Level level = Level::tiling);
  Space& choices(std::string name, std::vector<std::string> values, Level level = Level::tiling);
  /// Narrows a parameter's numbers to [low, high], unless none would be left.
  Space& keep_between(const std::string& name, int low, int high = std::numeric_limits<int>::max());

  bool contains(const Config& config) const;

  /// Gives `wish` exactly our parameters: a number moves to the nearest listed value, and anything else
  /// that is missing or unlisted becomes the first value.
  Config nearest(const Config& wish) const;
};

}  // namespace sparsesmith
