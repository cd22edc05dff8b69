#include "core/config.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

bool is_word(std::string_view word) {
  return !word.empty() && std::all_of(word.begin(), word.end(), [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
  });
}

}  // namespace

Config& Config::set(const std::string& name, std::string value) {
  values_[name] = std::move(value);
  return *this;
}

int Config::number(std::string_view name) const {
  const auto found = values_.find(name);
  const auto value = found == values_.end() ? std::nullopt : parse_integer(found->second);
  if (!value) fail(Failure::invalid_argument, "{} has no number for '{}'", text(), name);
  return static_cast<int>(*value);
}

bool Config::is(std::string_view name, std::string_view value) const {
  const auto found = values_.find(name);
  return found != values_.end() && found->second == value;
}

std::string Config::text() const {
  std::string canonical = family_ + '(';
  for (const auto& [name, value] : values_) {
    if (canonical.back() != '(') canonical += ',';
    canonical.append(name).append("=").append(value);
  }
  return canonical + ')';
}

Config Config::parse(std::string_view canonical) {
  constexpr std::size_t longest = 1024;
  const auto expect = [&](bool condition) {
    if (!condition)
      fail(Failure::invalid_argument, "'{}' is not a config: family(name=value,...)", excerpt(canonical));
  };
  const std::size_t open = canonical.find('(');
  expect(canonical.size() <= longest && open != std::string_view::npos && canonical.back() == ')');
  Config config(canonical.substr(0, open));
  expect(is_word(config.family_));
  for (const std::string& item : split(canonical.substr(open + 1, canonical.size() - open - 2), ',')) {
    const auto parts = split(item, '=');
    expect(parts.size() == 2 && is_word(parts[0]) && is_word(parts[1]));
    config.set(parts[0], parts[1]);
  }
  expect(config.text().size() == canonical.size());  // No name comes twice.
  return config;
}

std::optional<Config> Config::if_well_formed(std::string_view canonical) {
  try {
    return parse(canonical);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Space& Space::numbers(std::string name, const std::vector<int>& values, Level level) {
  std::vector<std::string> written(values.size());
  std::transform(values.begin(), values.end(), written.begin(),
                 [](int value) { return std::to_string(value); });
  return choices(std::move(name), std::move(written), level);
}

Space& Space::choices(std::string name, std::vector<std::string> values, Level level) {
  parameters.push_back({std::move(name), std::move(values), level});
  return *this;
}

Space& Space::keep_between(const std::string& name, int low, int high) {
  std::vector<std::string>& values = std::ranges::find(parameters, name, &Parameter::name)->values;
  const auto is_outside = [&](const std::string& value) {
    return parse_integer(value) < low || parse_integer(value) > high;
  };
  if (!std::ranges::all_of(values, is_outside)) std::erase_if(values, is_outside);
  return *this;
}

bool Space::contains(const Config& config) const {
  const auto is_listed = [&](const Parameter& parameter) {
    const auto found = config.values().find(parameter.name);
    return found != config.values().end() && std::ranges::count(parameter.values, found->second) > 0;
  };
  return config.values().size() == parameters.size() && std::ranges::all_of(parameters, is_listed) &&
         restriction(config);
}

Config Space::nearest(const Config& wish) const {
  Config fitted(wish.family());
  for (const Parameter& parameter : parameters) {
    const auto found = wish.values().find(parameter.name);
    const std::string wanted = found == wish.values().end() ? parameter.values.front() : found->second;
    const auto distance = [&](const std::string& value) {
      const auto a = parse_integer(value), b = parse_integer(wanted);
      if (a && b) return std::abs(static_cast<double>(*a) - static_cast<double>(*b));
      return value == wanted ? 0.0 : 1.0;
    };
    fitted.set(parameter.name, *std::ranges::min_element(parameter.values, {}, distance));
  }
  return fitted;
}

}  // namespace sparsesmith
