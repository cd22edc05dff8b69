#pragma once

#include <string>

#include "core/index_rows.hpp"

namespace sparsesmith::cli {

/// A sample's rows, in a memory file that child processes inherit. A worker reads them in milliseconds,
/// where the user's file can take a second to unpack and may have changed since it was checked.
class HandedSample {
 public:
  explicit HandedSample(const IndexRows& rows);
  ~HandedSample();
  HandedSample(const HandedSample&) = delete;
  HandedSample& operator=(const HandedSample&) = delete;

  /// The file has this name in this process and in its children.
  std::string path() const;

  static IndexRows read(const std::string& path);

 private:
  int descriptor_;
};

}  // namespace sparsesmith::cli
