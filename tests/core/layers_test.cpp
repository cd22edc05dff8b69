// The source tree's layers, as docs/architecture.md draws them.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <set>

#include "core/text.hpp"
#include "tests/support/files.hpp"

namespace sparsesmith {
namespace {

/// Each layer, by the start of its include paths, with the layers that it builds on.
const std::map<std::string, std::set<std::string>> builds_on{
    {"core", {}},
    {"jit", {"core"}},
    {"cuda", {"jit"}},
    {"cpu", {"core"}},
    {"db", {"core"}},
    {"tuner", {"core"}},
    {"workload", {"core"}},
    {"report", {"db"}},
    {"runtime", {"cuda", "cpu", "db", "workload"}},
    {"tuning", {"runtime", "tuner"}},
    {"serving", {"runtime", "kernels/embedding"}},
    {"feed", {"core"}},
    {"samples", {"workload", "feed", "kernels/nnue"}},
    {"cli", {"tuning", "report", "samples"}},
    {"api", {"serving", "feed", "sparsesmith", "kernels/*"}},
    {"sparsesmith", {}},
    {"kernels/common", {"core"}},
    {"kernels/sorts", {"kernels/common"}},
    {"kernels/nnue", {"kernels/update"}},
    {"kernels/*", {"kernels/sorts"}}};

/// The folder that an include path lies in. Each field under kernels/ is a layer of its own.
std::string layer_of(const std::string& path) {
  const std::vector<std::string> parts = split(path, '/');
  return parts[0] == "kernels" ? "kernels/" + parts[1] : parts[0];
}

bool may_include(const std::string& layer, const std::string& other) {
  if (layer == other) return true;
  return std::ranges::any_of(
      builds_on.at(builds_on.contains(layer) ? layer : "kernels/*"), [&](const std::string& below) {
        return (below == "kernels/*" && other.starts_with("kernels/")) || may_include(below, other);
      });
}

/// Calls `visit(path, line)` for each line of the library's source. The path is as an include gives it.
void for_each_line(const std::function<void(const std::string&, const std::string&)>& visit) {
  for (const std::string folder : {"src", "include", "kernels", "tuner", "db"}) {
    const std::filesystem::path root = source_path(folder == "src" || folder == "include" ? folder : "");
    for (const auto& entry : std::filesystem::recursive_directory_iterator(source_path(folder))) {
      std::ifstream file(entry.path());
      const std::string path = std::filesystem::relative(entry.path(), root);
      for (std::string line; entry.is_regular_file() && std::getline(file, line);) visit(path, line);
    }
  }
}

TEST(Layers, TheRuleItselfTellsRightFromWrong) {
  EXPECT_TRUE(may_include("cli", "core"));
  EXPECT_TRUE(may_include("kernels/nnue", "kernels/common"));
  EXPECT_FALSE(may_include("core", "db"));
  EXPECT_FALSE(may_include("runtime", "kernels/common"));
  EXPECT_FALSE(may_include("runtime", "tuning"));
  EXPECT_FALSE(may_include("kernels/common", "kernels/nnue"));
  EXPECT_FALSE(may_include("kernels/sorts", "kernels/nnue"));
  EXPECT_FALSE(may_include("kernels/embedding", "kernels/nnue"));
  EXPECT_FALSE(may_include("kernels/update", "kernels/nnue"));
}

TEST(Layers, EveryIncludePointsDown) {
  constexpr std::string_view directive = "#include \"";
  int includes = 0;
  for_each_line([&](const std::string& path, const std::string& line) {
    if (!line.starts_with(directive)) return;
    ++includes;
    EXPECT_TRUE(may_include(layer_of(path), layer_of(line.substr(directive.size())))) << path << ": " << line;
  });
  EXPECT_GT(includes, 300);
}

TEST(Layers, TheGeneralOnesHaveNoOperationsWords) {
  const std::set<std::string> general{"core",   "runtime", "tuning", "tuner", "db",
                                      "report", "cpu",     "cuda",   "jit",   "kernels/sorts"};
  const std::regex words(
      R"(psqt|\btransformer|embedding|pooling|\bbags?\b|sparse.linear|prepared.table|nnue)",
      std::regex::icase);
  for_each_line([&](const std::string& path, const std::string& line) {
    if (general.contains(layer_of(path)) || path == "cli/problem_flags.cpp") {
      EXPECT_FALSE(std::regex_search(line, words)) << path << ": " << line;
    }
  });
}

}  // namespace
}  // namespace sparsesmith
