#include "workload/presets.hpp"

#include "core/error.hpp"

namespace sparsesmith {

const std::vector<Preset>& presets() {
  constexpr Op fused = Op::double_transformer, plain = Op::sparse_linear;
  constexpr TableParts threats{{{59808}, {4560}, {24576, 768}}}, halfka{{{24576, 768}}};
  static const std::vector<Preset> all{
      {"threats-1024", fused, 88944, 1032, 288, 32768, false, threats_profile(), "Stockfish's default net",
       threats},
      {"threats-1024-big", fused, 88944, 1032, 288, 131072, false, threats_profile(), "large-batch recipes",
       threats},
      {"halfka-1024", fused, 24576, 1032, 32, 32768, false, halfka_profile(), "most forks", halfka},
      {"halfka-3072", fused, 24576, 3080, 32, 32768, false, halfka_profile(), "earlier Stockfish big nets",
       halfka},
      {"halfka-128", fused, 24576, 136, 32, 32768, false, halfka_profile(), "Stockfish's small net", halfka},
      {"board768-1024", plain, 768, 1024, 32, 32768, false, halfka_profile(), "bullet's typical net"},
      {"uniform-264", plain, 40960, 264, 64, 16384, true, uniform_profile(48),
       "nnue-pytorch's old benchmark"},
      {"recsys-128", Op::embedding_bag, 1'000'000, 128, 32, 65536, false, zipf_profile(32, 1.05),
       "recommenders"},
      {"text-768", Op::embedding, 50'000, 768, 1, 32768, false, zipf_profile(1, 1), "language models"},
  };
  return all;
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
