// The pieces that the JSON of `report` and of `bench` share.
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

}  // namespace sparsesmith
