#include "runtime/settings.hpp"

#include <filesystem>
#include <map>

#include "runtime/spelling.hpp"
#include "tests/support/errors.hpp"

namespace sparsesmith {
namespace {

Settings with(std::map<std::string, std::string> variables) {
  return Settings([&](const char* name) {
    return variables.contains(name) ? std::optional(variables[name]) : std::nullopt;
  });
}

TEST(Settings, TheCacheHasAHomeWhateverIsUnset) {
  EXPECT_EQ(with({{"XDG_CACHE_HOME", "/x"}, {"HOME", "/h"}}).db_path, "/x/sparsesmith/tuning.db");
  EXPECT_EQ(with({{"XDG_CACHE_HOME", "relative"}, {"HOME", "/h"}}).db_path,
            "/h/.cache/sparsesmith/tuning.db");
  EXPECT_THAT(with({}).db_path, testing::MatchesRegex("/.*/sparsesmith/tuning.db"));
}

TEST(Settings, CachePathsAreFixedWhenTheyAreRead) {
  const Settings settings = with({{"SPARSESMITH_DB", "\"a.db:~/b.db:~root/c.db\"\r"}, {"HOME", "/h"}});
  EXPECT_EQ(settings.db_path, std::filesystem::current_path() / "a.db");
  EXPECT_THAT(settings.shared_db_paths, testing::ElementsAre("/h/b.db", "/root/c.db"));
}

TEST(Settings, VariablesMayBeSpelledAsPeopleSpellThem) {
  for (const char* typed : {"Frozen", "frozen ", "FROZEN\r", "'frozen'"})
    EXPECT_EQ(with({{"SPARSESMITH_MODE", typed}}).mode, Mode::frozen) << typed;
  EXPECT_EQ(with({{"SPARSESMITH_MODE", " "}}).mode, Mode::cached);
  EXPECT_EQ(with({{"SPARSESMITH_LOG", "WARNING"}}).log_level, LogLevel::warn);
  EXPECT_EQ(with({{"SPARSESMITH_LIMITS", "SM75"}}).limits, Limits::sm_75);
  EXPECT_EQ(with({{"SPARSESMITH_LIMITS", "sm_89"}}).limits, Limits::sm_89);
  EXPECT_EQ(with({{"SPARSESMITH_LIMITS", "sm86"}}).limits, Limits::sm_86);
  EXPECT_EQ(with({{"SPARSESMITH_PROCESSORS", " 24"}}).processors, 24);
  EXPECT_EQ(with({{"SPARSESMITH_BUDGET", "30 s"}}).budget_s, 30);
  for (const auto& [typed, period] :
       {std::pair("ON", 64), {"true", 64}, {"No", 0}, {"0", 0}, {"1", 1}, {"1,000", 1000}})
    EXPECT_EQ(with({{"SPARSESMITH_TIMING", typed}}).timing_period, period) << typed;
  EXPECT_COMPLAINT(with({{"SPARSESMITH_MODE", "fast"}}), "SPARSESMITH_MODE is 'fast'");
  EXPECT_COMPLAINT(with({{"SPARSESMITH_TIMING", "often"}}), "SPARSESMITH_TIMING is 'often'");
}

TEST(Spelling, Durations) {
  for (const char* typed :
       {"90", "90s", "90 s", " 90sec", "90 Seconds", "1.5m", "1.5 mins", "90000ms", "0.025h", "9e1", "+90"})
    EXPECT_DOUBLE_EQ(parse_seconds(typed, "it"), 90) << typed;
  for (const char* bad : {"", "0", "-1s", "1,5s", "nan", "inf", "s", "0x10", "1.2.3", "3 days"})
    EXPECT_COMPLAINT(parse_seconds(bad, "--budget"), "--budget is");
}

TEST(Spelling, Sizes) {
  for (const char* typed : {"1.5G", "1.5 GiB", "1.5gb", "1536M", "1536Mi", "1610612736", "1610612736 B"})
    EXPECT_EQ(parse_bytes(typed, "it"), std::int64_t{3} << 29) << typed;
  EXPECT_EQ(parse_bytes("1234567891", "it"), 1234567891);
  for (const char* bad : {"", "0", "G", "lots", "4X", "-4G", "inf", "nan", "1e999", "1,5G"})
    EXPECT_COMPLAINT(parse_bytes(bad, "--max-memory"), "give a size");
}

TEST(Spelling, Counts) {
  for (const char* typed :
       {"16384", "016384", "16,384", "16_384", "16 384", "16'384", "+16384 ", "16384.0", "1.6384e4"})
    EXPECT_EQ(parse_count(typed, "it", 1), 16384) << typed;
  for (const char* ambiguous : {"16k", "16K", "1M", "16.384", "16.000"})
    EXPECT_COMPLAINT(parse_count(ambiguous, "--batch", 1), "ambiguous");
  for (const char* bad : {"", "0", "-5", "1,5", "16,38", "1.5", "1e99", "0x10", "99999999999999999999"})
    EXPECT_COMPLAINT(parse_count(bad, "--batch", 1), "give a whole number");
}

}  // namespace
}  // namespace sparsesmith
