#include "workload/presets.hpp"

#include "core/error.hpp"

namespace sparsesmith {

OptionValues Preset::options() const {
  OptionValues values{{"inputs", std::to_string(inputs)},
                      {"width", std::to_string(width)},
                      {"max_active", std::to_string(max_active)}};
  values.insert(more_options.begin(), more_options.end());
  values.insert(second_options.begin(), second_options.end());
  return values;
}

const std::vector<Preset>& presets() {
  const auto chess = [](const char* name, std::int64_t inputs, std::int64_t width, std::int64_t max_active,
                        std::int64_t index_rows, const Profile& profile, const char* tables,
                        const char* users) {
    return Preset{name,
                  "double-transformer",
                  inputs,
                  width,
                  max_active,
                  index_rows,
                  profile,
                  users,
                  {},
                  "composed-transformer",
                  {{"tables", tables}}};
  };
  const auto engine = [](const char* name, const char* op, std::int64_t inputs, std::int64_t width,
                         OptionValues more, const char* users) {
    more.insert({{"psqt", "0"}, {"rounding", "none"}});
    return Preset{name, op, inputs, width, 32, 32768, halfka_profile(), users, std::move(more)};
  };
  constexpr const char* screlu = "squared-clipped-relu";
  constexpr const char *threats = "59808,4560,24576/768", *halfka = "24576/768";
  constexpr const char* criteo =
      "1460x64,583x64,10131227x64,2202608x64,305x64,24x64,12517x64,633x64,3x64,"
      "93145x64,5683x64,8351593x64,3194x64,27x64,14992x64,5461306x64,10x64,5652x64,"
      "2173x64,4x64,7046547x64,18x64,15x64,286181x64,105x64,142572x64";
  static const std::vector<Preset> all{
      chess("threats-1024", 88944, 1032, 288, 32768, threats_profile(), threats, "Stockfish's default net"),
      chess("threats-1024-big", 88944, 1032, 288, 131072, threats_profile(), threats, "large-batch recipes"),
      chess("halfka-1024", 24576, 1032, 32, 32768, halfka_profile(), halfka, "most forks"),
      chess("halfka-3072", 24576, 3080, 32, 32768, halfka_profile(), halfka, "earlier Stockfish big nets"),
      chess("halfka-128", 24576, 136, 32, 32768, halfka_profile(), halfka, "Stockfish's small net"),
      engine("engine-simple", "double-transformer", 768, 128, {{"activation", screlu}, {"head", "1"}},
             "the example's `simple`"),
      engine("engine-buckets", "composed-transformer", 7680, 1024,
             {{"tables", "7680/768"}, {"activation", screlu}, {"head", "8"}}, "the example's `buckets`"),
      engine("engine-layers", "composed-transformer", 7680, 1536, {{"tables", "7680/768"}},
             "the example's `layers`"),
      {"board768-1024", "sparse-linear", 768, 1024, 32, 32768, halfka_profile(), "bullet's typical net"},
      {"uniform-264",
       "sparse-linear",
       40960,
       264,
       64,
       16384,
       uniform_profile(48),
       "nnue-pytorch's old benchmark",
       {{"values", "1"}}},
      {"recsys-128", "embedding-bag", 1'000'000, 128, 32, 65536, zipf_profile(32, 1.05), "recommenders"},
      {"text-768", "embedding", 50'000, 768, 1, 32768, zipf_profile(1, 1), "language models"},
      {"ten-tables",
       "embedding-collection",
       16'777'210,
       128,
       10,
       104'857,
       zipf_profile(10, 1.05),
       "sequence recommenders",
       {{"collection", "10x1677721x128"}, {"pooling", "none"}, {"optimizer", "sgd"}}},
      {"criteo-26",
       "embedding-collection",
       33'762'577,
       64,
       26,
       8192,
       zipf_profile(26, 1.05),
       "DLRM on Criteo's clicks",
       {{"collection", criteo}, {"optimizer", "sgd"}}},
  };
  return all;
}

std::vector<std::pair<std::string, std::int64_t>> step_problems() {
  constexpr std::int64_t positions = 16384, pieces = 22685, dense_pieces = 275, rows = 88944;
  const std::string update = "op=update rule=ranger clip=1 lookahead=1";
  return {{"op=composed-transformer inputs=88944 tables=59808,4560,24576/768 width=1032 max_active=288 "
           "touched_rows=1",
           positions},
          {"op=board-features attacks=1 pairs=1", positions},
          {update + " touched_rows=1", pieces},
          {update + " touched_rows=1 stable_decay=1", pieces},
          {update + " touched_rows=1 stage=measure", pieces},
          {update + " touched_rows=1 stable_decay=1 stage=measure", pieces},
          {update + " stage=apply", dense_pieces},
          {update + " stable_decay=1 stage=apply", dense_pieces},
          {"op=deferred-rows rule=ranger width=1032", rows},
          {"op=bucket-groups buckets=8", positions},
          {"op=bucketed-linear in_features=1024 out_features=32 buckets=8", positions},
          {"op=bucketed-linear in_features=64 out_features=32 buckets=8", positions},
          {"op=bucketed-linear in_features=128 out_features=1 buckets=8", positions}};
}

const Preset& find_preset(std::string_view name) {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) {
    if (preset.name == name) return preset;
    names.push_back(preset.name);
  }
  fail(Failure::invalid_argument, "unknown preset '{}'; use one of: {}", excerpt(name), join(names, ", "));
}

}  // namespace sparsesmith
