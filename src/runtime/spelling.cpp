#include "runtime/spelling.hpp"

#include <pwd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <regex>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

std::string without_style(std::string word) {
  std::erase_if(word, [](char c) { return c == '-' || c == '_' || c == ' '; });
  return lower_case(word);
}

bool matches(const std::string& value, const char* pattern) {
  constexpr std::size_t longest = 64;  // std::regex recurses for each character.
  return value.size() <= longest && std::regex_match(value, std::regex(pattern));
}

/// Multiplies a number by the factor of the unit that follows it. Returns 0 if `typed` is no finite quantity.
double quantity_of(const std::string& typed, const std::map<std::string, double>& units) {
  const std::string value = trimmed(typed);
  const char* const end = value.data() + value.size();
  double number = 0;
  // Unlike strtod, from_chars ignores the locale of the program that has loaded us.
  const char* const rest = std::from_chars(value.data() + (value.starts_with('+') ? 1 : 0), end, number).ptr;
  const auto unit = units.find(lower_case(CLI::detail::trim_copy({rest, end})));
  return unit != units.end() && std::isfinite(number) ? number * unit->second : 0;
}

}  // namespace

std::string trimmed(std::string typed) {
  return CLI::detail::remove_quotes(CLI::detail::trim(typed));
}

std::optional<std::string> Vocabulary::find(const std::string& typed) const {
  std::map<std::string, std::string> meanings(synonyms.begin(), synonyms.end());
  for (const std::string& name : names) meanings[name] = name;
  std::string word = trimmed(typed);
  const std::string complaint = CLI::CheckedTransformer(meanings, without_style)(word);
  return complaint.empty() ? std::optional(word) : std::nullopt;
}

std::string Vocabulary::name_for(const std::string& typed, std::string_view what) const {
  const std::optional<std::string> name = find(typed);
  require(name.has_value(), "{} is '{}'; use one of: {}", what, excerpt(typed), join(names, ", "));
  return *name;
}

std::int64_t parse_count(const std::string& typed, std::string_view what, std::int64_t least) {
  std::string digits = trimmed(typed);
  const auto is = [&](const char* pattern) { return matches(digits, pattern); };
  require(!is(R"([0-9.]+ *[kKmMgG])"),
          "{} is '{}', which is ambiguous: its unit may count in 1,000s or in 1,024s. Write the number out",
          what, excerpt(typed));
  require(!is(R"([1-9][0-9]{0,2}(\.[0-9]{3})+)"),
          "{} is '{}', which is ambiguous: the point may mark thousands or a fraction. Leave it out", what,
          excerpt(typed));
  if (is(R"(\+?([0-9]{1,3}([, '][0-9]{3})+|[0-9]+(_[0-9]+)*)(\.0*)?)")) {
    digits = digits.substr(0, digits.find('.'));
    std::erase_if(digits, [](char c) { return c < '0' || c > '9'; });
  } else if (double number = 0; is(R"([0-9]+(\.[0-9]+)?[eE]\+?[0-9]+)")) {
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (number == std::floor(number)) digits = text("{:.0f}", number);
  }
  const std::optional<std::int64_t> value = parse_integer(digits);
  require(value && *value >= least, "{} is '{}'; give a whole number of {} or more", what, excerpt(typed),
          least);
  return *value;
}

double parse_seconds(const std::string& typed, std::string_view what) {
  std::map<std::string, double> units{{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  for (const auto& [unit, seconds] : {std::pair("msec", 1e-3),
                                      {"millisecond", 1e-3},
                                      {"sec", 1},
                                      {"second", 1},
                                      {"min", 60},
                                      {"minute", 60},
                                      {"hr", 3600},
                                      {"hour", 3600}}) {
    units[unit] = units[text("{}s", unit)] = seconds;
  }
  constexpr double month = 30 * 24 * 3600.0;
  const double seconds = quantity_of(typed, units);
  require(seconds > 0 && seconds <= month, "{} is '{}'; give a positive time such as 500ms, 1.5s or 5m", what,
          excerpt(typed));
  return seconds;
}

std::int64_t parse_bytes(const std::string& typed, std::string_view what) {
  std::map<std::string, double> units{{"", 1}, {"b", 1}};
  for (const auto& [prefix, factor] : {std::pair('k', 0x1p10), {'m', 0x1p20}, {'g', 0x1p30}, {'t', 0x1p40}}) {
    for (const char* ending : {"", "b", "i", "ib"}) units[text("{}{}", prefix, ending)] = factor;
  }
  const double bytes = quantity_of(typed, units);
  require(bytes > 0, "{} is '{}'; give a size such as 512M or 4G", what, excerpt(typed));
  return std::llround(std::min(0x1p62, bytes));
}

std::string expand_home(const std::string& path, const std::string& own_home) {
  if (!path.starts_with('~')) return path;
  const std::size_t slash = std::min(path.find('/'), path.size());
  if (slash == 1) return own_home + path.substr(slash);
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwnam_r(path.substr(1, slash - 1).c_str(), &entry, strings.data(), strings.size(), &found);
  return found == nullptr ? path : found->pw_dir + path.substr(slash);
}

}  // namespace sparsesmith
