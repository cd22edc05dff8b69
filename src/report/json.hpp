// The pieces that the JSON of the reports and of `bench` share.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "core/config.hpp"
#include "core/trial.hpp"

namespace sparsesmith {

using Json = nlohmann::ordered_json;

inline Json time_or_null(double time_us) {
  return time_us > 0 ? Json(time_us) : Json();
}

inline Json timed_config(const std::string& config, const Timing& timing) {
  return {{"family", family_of(config)},
          {"config", config},
          {"time_us", time_or_null(timing.time_us)},
          {"spread", timing.spread},
          {"samples", timing.samples}};
}

/// Labels and logs may hold bytes that are not UTF-8; they are replaced.
inline std::string document_text(const Json& document) {
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// Writes one item of a list that is too long to hold as a tree.
inline std::string line_text(const Json& item) {
  return item.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// `object`, which has members, left open after one more: a list called `name`.
inline std::string opening_list(const Json& object, std::string_view name) {
  std::string start = document_text(object);
  start.erase(start.rfind('\n', start.size() - 2));
  return start.append(",\n  \"").append(name).append("\": [");
}

}  // namespace sparsesmith
