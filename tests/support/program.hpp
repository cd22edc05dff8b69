#pragma once

#include <string>
#include <vector>

#include "runtime/child_process.hpp"
#include "tests/support/files.hpp"

namespace sparsesmith {

struct Outcome {
  int status;  ///< 128 plus the signal, if one ended it.
  std::string out, err;
};

/// A file of the build, by its path within the build folder.
std::string built(const std::string& relative);

using Words = std::vector<std::string>;
Words operator+(Words first, const Words& second);

/// Runs programs with a cache of the test's own.
class ProgramTest : public testing::Test {
 protected:
  Outcome run(const Words& command, const Words& variables = {}) const;
  Outcome sparsesmith(const Words& arguments, const Words& variables = {}) const {
    return run(Words{built("sparsesmith")} + arguments, variables);
  }
  /// Its standard error joins its output.
  std::unique_ptr<ChildProcess> start(const Words& command, const Words& variables = {}) const;

  TemporaryFolder folder_;
  std::string db_ = folder_.path("cache/tuning.db");
};

/// Flags for a problem that tunes in a moment.
Words small_problem(const std::string& device = "cpu");

/// Polls until `condition` holds. Fails the test after a minute.
void wait_until(const std::function<bool()>& condition);

}  // namespace sparsesmith
