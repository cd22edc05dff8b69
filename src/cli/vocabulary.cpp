#include "cli/vocabulary.hpp"

#include <algorithm>
#include <map>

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
      {"--dtype", with_library_prefixes({{"float32", "float16", "bfloat16"},
                                         {{"fp32", "float32"},
                                          {"f32", "float32"},
                                          {"float", "float32"},
                                          {"single", "float32"},
                                          {"fp16", "float16"},
                                          {"f16", "float16"},
                                          {"half", "float16"},
                                          {"bf16", "bfloat16"}}})},
      {"--index-type",
       with_library_prefixes({{"int32", "int64"}, {{"i32", "int32"}, {"i64", "int64"}, {"long", "int64"}}})},
      {"--activation",
       {{"none", "relu", "clipped-relu", "squared-clipped-relu"},
        {{"identity", "none"}, {"crelu", "clipped-relu"}, {"screlu", "squared-clipped-relu"}}}},
      {"--rounding", {{"none", "binary", "other"}}},
      {"--pooling", {{"none", "sum", "mean"}, {{"avg", "mean"}, {"average", "mean"}}}},
      {"--gradient", {{"dense", "sparse", "none"}}},
      {"--format",
       {{"text", "json", "csv", "md", "html", "t4"},
        {{"txt", "text"}, {"markdown", "md"}, {"htm", "html"}}}}};
  return all.at(flag);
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
