#pragma once

namespace sparsesmith {

/// A named range on a profiler's timeline. With no profiler attached it costs two checks of a pointer.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name);
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace sparsesmith
