#include "tuning/recording_file.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.hpp"
#include "workload/bytes.hpp"

namespace sparsesmith {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t most_samples = 64, longest_value = 256, deepest = 16;
/// This is the value of a parameter that only other families have.
constexpr const char* absent = "-";

std::optional<double> as_number(std::string_view value) {
  double number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  return error == std::errc{} && end == value.data() + value.size() && std::isfinite(number)
             ? std::optional(number)
             : std::nullopt;
}

/// Python writes NaN and Infinity, which JSON lacks. Each becomes a number of the same length that means
/// failure.
void blank_non_finite(std::string& json) {
  bool quoted = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') quoted = !quoted;
    if (quoted && json[i] == '\\') ++i;
    if (quoted || (json[i] != 'N' && json[i] != 'I')) continue;
    for (const std::string_view word : {"NaN", "Infinity"}) {
      if (json.compare(i, word.size(), word) == 0)
        json.replace(i, word.size(), std::string("0").append(word.size() - 1, ' '));
    }
  }
}

/// Keeps only what is needed as it parses: the tree of a large cache would take gigabytes. Kernel Tuner
/// writes the parameters first, but a tool that sorts keys puts them last, so a first pass collects them.
class Reader final : public nlohmann::json_sax<Json> {
 public:
  struct Entry {
    std::map<std::string, std::string> values;
    std::optional<double> time_ms;
    std::vector<float> samples;
  };

  std::vector<std::string> names;
  std::function<void(Entry&)> on_entry;

  bool null() override { return true; }
  bool boolean(bool value) override { return scalar(value ? "true" : "false", std::nullopt); }
  bool number_integer(std::int64_t value) override { return number(static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) override { return number(static_cast<double>(value)); }
  bool number_float(double value, const std::string&) override { return number(value); }
  bool string(std::string& value) override { return scalar(value, std::nullopt); }
  bool binary(Json::binary_t&) override { return true; }
  bool start_object(std::size_t) override { return descend(); }
  bool start_array(std::size_t) override { return descend(); }
  bool end_array() override { return ascend(); }
  bool end_object() override { return ascend(); }

  bool key(std::string& name) override {
    path_.back() = name.substr(0, longest_value);
    return true;
  }

  bool parse_error(std::size_t position, const std::string&,
                   const nlohmann::detail::exception& error) override {
    const bool at_end =
        std::string_view(error.what()).find("unexpected end of input") != std::string_view::npos;
    require(at_end && in_cache() && path_.size() == 2, "it is {} at byte {}",
            at_end ? "truncated" : "not valid JSON", position);
    return false;
  }

 private:
  bool in_cache() const { return !path_.empty() && path_[0] == "cache"; }

  bool descend() {
    require(path_.size() < deepest, "it nests more than {} levels deep", deepest);
    path_.emplace_back();
    return true;
  }

  bool ascend() {
    if (on_entry && in_cache() && path_.size() == 3) {
      on_entry(entry_);
      entry_ = {};
    }
    path_.pop_back();
    return true;
  }

  bool number(double value) {
    if (!on_entry || !in_cache() || path_.size() < 3) return true;
    if (path_[2] != "times") return scalar(text("{}", value), value);
    if (entry_.samples.size() < most_samples && value > 0 && value < 1e19)
      entry_.samples.push_back(static_cast<float>(value * 1000));
    return true;
  }

  bool scalar(const std::string& value, std::optional<double> numeric) {
    if (!on_entry && path_.size() == 2 && path_[0] == "tune_params_keys") {
      require(names.size() < most_recorded_parameters, "it has more than {} parameters",
              most_recorded_parameters);
      if (std::ranges::count(names, value) == 0) names.push_back(value);
    }
    if (!on_entry || !in_cache() || path_.size() < 3) return true;
    if (path_[2] == "time") entry_.time_ms = numeric.value_or(0);
    if (std::ranges::count(names, path_[2]) == 0) return true;
    std::string& whole = entry_.values[path_[2]];  // A list becomes one value.
    whole.append(whole.empty() ? "" : " ").append(value);
    require(whole.size() <= longest_value, "a value of '{}' is longer than {} bytes", excerpt(path_[2]),
            longest_value);
    return true;
  }

  std::vector<std::string> path_;
  Entry entry_;
};

/// Collects configs, numbering values as they come, and orders the values at the end.
class Builder {
 public:
  void add(const std::vector<std::string>& names, Reader::Entry& entry, Recorded recorded) {
    require(entries_.size() < most_recorded_configs, "it has more than {} configs", most_recorded_configs);
    const auto family = entry.values.extract("family");
    if (family) std::erase_if(entry.values, [](const auto& value) { return value.second == absent; });
    const std::string name = family ? family.mapped() : "recorded";
    auto branch = std::ranges::find(branches_, name, &Branch::family);
    if (branch == branches_.end()) {
      require(branches_.size() < most_recorded_parameters, "it has more than {} families",
              most_recorded_parameters);
      branch = branches_.insert(branch, {name, {}});
      for (const std::string& parameter : names) {
        if (entry.values.contains(parameter)) branch->parameters.push_back({parameter, {}});
      }
    }
    require(entry.values.size() == branch->parameters.size(), "config {} has other parameters than the first",
            entries_.size() + 1);
    Point point{static_cast<std::size_t>(branch - branches_.begin()), {}};
    for (Parameter& parameter : branch->parameters) {
      require(entry.values.contains(parameter.name), "config {} has no value for '{}'", entries_.size() + 1,
              excerpt(parameter.name));
      const std::string& value = entry.values[parameter.name];
      const auto rank =
          static_cast<std::size_t>(std::ranges::find(parameter.values, value) - parameter.values.begin());
      require(rank < most_recorded_values, "'{}' has more than {} values", excerpt(parameter.name),
              most_recorded_values);
      if (rank == parameter.values.size()) parameter.values.push_back(value);
      point.ranks.push_back(static_cast<std::uint16_t>(rank));
    }
    entries_.emplace_back(std::move(point), std::move(recorded));
  }

  Recording finish() {
    require(std::ranges::any_of(entries_, [](const auto& entry) { return entry.second.time_us > 0; }),
            "no config in its 'cache' has a 'time'");
    std::vector<Branch> ordered = branches_;
    for (Branch& branch : ordered) {
      for (Parameter& parameter : branch.parameters) {
        std::ranges::sort(parameter.values, {},
                          [](const std::string& value) { return std::pair(as_number(value), value); });
      }
    }
    std::map<Point, Recorded> entries;
    for (auto& [point, recorded] : entries_) {
      for (std::size_t p = 0; p < point.ranks.size(); ++p) {
        const std::vector<std::string>& values = ordered[point.branch].parameters[p].values;
        const std::string& value = branches_[point.branch].parameters[p].values[point.ranks[p]];
        point.ranks[p] = static_cast<std::uint16_t>(std::ranges::find(values, value) - values.begin());
      }
      if (recorded.time_us > 0 || !entries.contains(point)) entries[point] = std::move(recorded);
    }
    return {ordered, std::move(entries)};
  }

 private:
  std::vector<Branch> branches_;
  std::vector<std::pair<Point, Recorded>> entries_;
};

Json value_json(const std::string& value) {
  const auto number = parse_integer(value);
  return number ? Json(*number) : Json(value);
}

}  // namespace

Recording parse_recording(std::string_view bytes, bool keep_failures) {
  const bool gzipped = bytes.starts_with("\x1f\x8b");
  require(
      (gzipped ? inflated_size(bytes, largest_recording_bytes + 1) : bytes.size()) <= largest_recording_bytes,
      "it holds more than the limit of {} MB", largest_recording_bytes >> 20);
  std::string json =
      gzipped ? inflate_up_to(bytes, Wrapping::gzip, largest_recording_bytes) : std::string(bytes);
  require(!json.starts_with("\xff\xfe") && !json.starts_with("\xfe\xff"), "it is UTF-16; save it as UTF-8");
  blank_non_finite(json);
  Reader names;
  Json::sax_parse(json, &names);
  require(!names.names.empty(), "it has no 'tune_params_keys', so it is not a Kernel Tuner cache file");

  Builder builder;
  Reader reader;
  reader.names = names.names;
  reader.on_entry = [&](Reader::Entry& entry) {
    // Older caches mark a failure with a time of 1e20.
    const double time_ms = entry.time_ms.value_or(0);
    const bool failed = !(time_ms > 1e-12 && time_ms < 1e19);
    if (!failed || keep_failures)
      builder.add(names.names, entry, {failed ? 0 : time_ms * 1000, std::move(entry.samples)});
  };
  Json::sax_parse(json, &reader);
  return builder.finish();
}

Recording read_recording(const std::string& path, bool keep_failures) {
  return naming(path, [&] { return parse_recording(MappedFile(path).bytes(), keep_failures); });
}

std::string recording_json(const Recording& recording, const std::string& device,
                           const std::string& problem) {
  Json parameters = Json::object(), keys = Json::array(), cache = Json::object();
  const auto list = [&](const std::string& name, const std::string& value) {
    if (!parameters.contains(name)) keys.push_back(name);
    Json& values = parameters[name];
    if (std::find(values.begin(), values.end(), value_json(value)) == values.end())
      values.push_back(value_json(value));
  };
  for (const auto& [point, recorded] : recording.entries()) {
    const Config config = recording.config_of(point);
    list("family", config.family());
    for (const auto& [name, value] : config.values()) list(name, value);
  }
  const auto milliseconds = [](double us) { return std::round(us * 100) / 1e5; };
  // Kernel Tuner finds an entry by the values of all the parameters, joined with commas.
  for (const auto& [point, recorded] : recording.entries()) {
    Config config = recording.config_of(point);
    config.set("family", config.family());
    Json entry = Json::object();
    std::vector<std::string> values;
    for (const std::string name : keys) {
      const auto own = config.values().find(name);
      list(name, values.emplace_back(own == config.values().end() ? absent : own->second));
      entry[name] = value_json(values.back());
    }
    entry["time"] = recorded.time_us > 0 ? Json(milliseconds(recorded.time_us)) : Json("InvalidConfig");
    for (const float sample : recorded.samples) entry["times"].push_back(milliseconds(sample));
    cache[join(values, ",")] = std::move(entry);
  }
  return Json{{"device_name", device},     {"kernel_name", problem}, {"tune_params_keys", keys},
              {"tune_params", parameters}, {"objective", "time"},    {"cache", cache}}
             .dump() +
         '\n';
}

}  // namespace sparsesmith
