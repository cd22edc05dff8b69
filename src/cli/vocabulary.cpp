#include "cli/vocabulary.hpp"

#include <algorithm>
#include <map>

#include "core/registry.hpp"
#include "core/text.hpp"
#include "tuner/strategy.hpp"
#include "workload/presets.hpp"

namespace sparsesmith::cli {
namespace {

/// Also accepts each word as PyTorch and NumPy print it.
Vocabulary with_library_prefixes(Vocabulary types) {
  for (const std::string& name : types.names) types.synonyms.emplace_back(name, name);
  for (const auto& [word, name] : std::vector(types.synonyms)) {
    for (const char* library : {"torch.", "np.", "numpy."}) types.synonyms.emplace_back(library + word, name);
  }
  return types;
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) names.push_back(preset.name);
  return names;
}

}  // namespace

Vocabulary vocabulary_of(std::string_view flag) {
  static const std::map<std::string_view, Vocabulary> all{
      {"--op", {operation_names()}},
      {"--preset", {preset_names()}},
      {"--strategy", {strategy_names(), {{"neighborhood", "neighbourhood"}}}},
      {"--format",
       {{"text", "json", "csv", "md", "html", "t4"},
        {{"txt", "text"}, {"markdown", "md"}, {"htm", "html"}}}}};
  return all.at(flag);
}

std::string value_for(const Option& option, const std::string& typed) {
  const std::string flag = option.flag_name();
  if (option.kind == Option::Kind::flag) return option.default_value == "1" ? "0" : "1";
  if (option.kind == Option::Kind::count)
    return std::to_string(
        parse_count(typed, flag, std::min<std::int64_t>(option.low, option.default_value ? 0 : 1)));
  if (option.kind == Option::Kind::word)
    return with_library_prefixes({option.words, option.synonyms}).name_for(typed, flag);
  std::string value = trimmed(typed);
  std::erase_if(value, [](char c) { return c == ' ' || c == '_'; });
  return value;
}

std::string config_text_for(const std::string& typed) {
  std::string config = lower_case(trimmed(typed));
  std::erase(config, ' ');
  std::ranges::replace(config, '-', '_');
  return config;
}

std::optional<std::string> device_name_for(const std::string& typed) {
  const std::string name = trimmed(typed);
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  const Vocabulary kinds{{"cpu", "all", "cuda"}, {{"gpu", "cuda"}}};
  if (digits == name.size()) return kinds.find(name);
  const Vocabulary prefixes{{"cuda:", "cpu:"},
                            {{"", "cuda:"}, {"cuda", "cuda:"}, {"gpu", "cuda:"}, {"gpu:", "cuda:"}}};
  const std::optional<std::string> prefix = prefixes.find(name.substr(0, digits));
  const std::int64_t ordinal = parse_integer(name.substr(digits)).value_or(-1);
  // A larger bare number is more likely a model, such as 4090. A hyphen before the digits is a minus sign.
  if (!prefix || ordinal < 0 || ordinal >= (digits == 0 ? 16 : 1024) || name.find('-') != std::string::npos)
    return std::nullopt;
  return *prefix == "cpu:" ? "cpu" : text("cuda:{}", ordinal);
}

}  // namespace sparsesmith::cli
