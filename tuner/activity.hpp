#pragma once

#include <string>

#include "core/problem.hpp"

namespace sparsesmith {

enum class Activity { compile, run };

struct Subject {
  Direction direction = Direction::forward;
  std::string config;

  bool operator==(const Subject&) const = default;
};

/// Learns which candidates are at work, so that a crash or a hang can be laid at the right one's door.
/// Called from several threads.
class ActivityLog {
 public:
  virtual ~ActivityLog() = default;
  virtual void begin(Activity /*activity*/, const Subject& /*subject*/) {}
  virtual void end(Activity /*activity*/, const Subject& /*subject*/) {}
};

}  // namespace sparsesmith
