#include "tests/support/program.hpp"

#include <thread>

#include "core/clock.hpp"
#include "core/text.hpp"

namespace sparsesmith {

std::string built(const std::string& relative) {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / relative;
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

namespace {

Words own_environment(const std::string& db, const Words& variables) {
  return Words{"/usr/bin/env",    "-u", "SPARSESMITH_MODE",   "-u",
               "SPARSESMITH_LOG", "-u", "SPARSESMITH_BUDGET", "SPARSESMITH_DB=" + db} +
         variables;
}

}  // namespace

Outcome ProgramTest::run(const Words& command, const Words& variables) const {
  const TemporaryFolder streams;
  ChildProcess shell(Words{"/bin/sh", "-c", R"("$@" >"$0/out" 2>"$0/err"; echo $?)", streams.path()} +
                     own_environment(db_, variables) + command);
  const auto status = parse_integer(shell.read_line(500).value_or(""));
  return {static_cast<int>(status.value_or(-1)), read_file(streams.path("out")),
          read_file(streams.path("err"))};
}

std::unique_ptr<ChildProcess> ProgramTest::start(const Words& command, const Words& variables) const {
  return std::make_unique<ChildProcess>(Words{"/bin/sh", "-c", R"(echo $$; exec "$@" 2>&1)", "sh"} +
                                        own_environment(db_, variables) + command);
}

Words small_problem(const std::string& device) {
  return {"--device", device, "--inputs", "500", "--width", "64", "--max-active", "16", "--batch", "600"};
}

void wait_until(const std::function<bool()>& condition) {
  for (const double deadline = steady_seconds() + 60; !condition();) {
    ASSERT_LT(steady_seconds(), deadline) << "waited in vain";
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace sparsesmith
