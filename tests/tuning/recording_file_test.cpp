#include "tuning/recording_file.hpp"

#include <nlohmann/json.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/numpy.hpp"

namespace sparsesmith {
namespace {

std::string small_cache() {
  return read_file(source_path("tests/tuner/small_cache.json"));
}

std::string replaced(std::string whole, const std::string& old, const std::string& with) {
  return whole.replace(whole.find(old), old.size(), with);
}

std::map<std::string, double> times_in(const Recording& recording) {
  std::map<std::string, double> times;
  for (const auto& [point, entry] : recording.entries())
    times[recording.config_of(point).text()] = entry.time_us;
  return times;
}

TEST(RecordingFile, ReadsKernelTunersFormatHoweverItWasSaved) {
  const std::string plain = small_cache(), failure = "\"CompilationFailedConfig\"";
  const Recording recording = parse_recording(plain, false);
  EXPECT_THAT(recording.branches()[0].parameters[0].values, testing::ElementsAre("32", "128", "1024"));
  const auto times = times_in(recording);
  EXPECT_EQ(times.size(), 3U);
  EXPECT_EQ(times.at("recorded(block_size_x=128,layout=col,use_shared=false)"), 1250);
  const std::string unclosed = plain.substr(0, plain.find(failure)) + failure + "},\n";
  for (const std::string& variant :
       {gzip_bytes(plain), "\xef\xbb\xbf" + plain, unclosed, replaced(plain, failure, "NaN"),
        replaced(plain, failure, "1e20"), replaced(plain, failure, "null"),
        recording_json(recording, "gpu", "problem")}) {
    EXPECT_EQ(times_in(parse_recording(variant, false)), times) << variant;
  }
  EXPECT_EQ(parse_recording(plain, true).entries().size(), 4U);
}

TEST(RecordingFile, AnEntrysKeyIsItsValuesJoinedAsKernelTunerLooksThemUp) {
  const Recording recording({{"a", {{"x", {"1", "2"}}}}, {"b", {{"y", {"on"}}}}},
                            {{{0, {1}}, {.time_us = 1000}}, {{1, {0}}, {.time_us = 2000}}});
  const std::string written = recording_json(recording, "gpu", "problem");
  const auto file = nlohmann::json::parse(written);
  EXPECT_EQ(file.at("tune_params_keys").dump(), R"(["family","x","y"])");
  EXPECT_EQ(file.at("cache").at("a,2,-").at("time"), 1);
  EXPECT_EQ(file.at("cache").at("b,-,on").at("time"), 2);
  EXPECT_EQ(times_in(parse_recording(written, false)), times_in(recording));
}

TEST(RecordingFile, EachFaultIsNamed) {
  const std::string plain = small_cache();
  const std::pair<std::string, const char*> cases[] = {
      {"{}", "not a Kernel Tuner cache"},
      {"block,time\n", "not valid JSON"},
      {plain.substr(0, plain.find("1.25")), "truncated"},
      {gzip_bytes(plain).substr(0, 60), "truncated"},
      {std::string(100000, '['), "nests more than"},
      {replaced(plain, "\"layout\": \"col\", ", ""), "other parameters"},
      {R"({"tune_params_keys": ["a"], "cache": {"1": {"a": 1, "time": "InvalidConfig"}}})", "no config"}};
  for (const auto& bad : cases) EXPECT_COMPLAINT(parse_recording(bad.first, false), bad.second);
}

}  // namespace
}  // namespace sparsesmith
