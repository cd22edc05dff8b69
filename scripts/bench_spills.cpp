// Counts the trials that spill registers in guided searches for a card that need not be at hand. Every kernel
// is really compiled. The cost model stands in for the times, with a random factor for each parameter's
// value.
//
// usage: bench_spills ARCHITECTURE TRIALS PRESET...
#include <elf.h>

#include <atomic>
#include <cstdio>
#include <cstring>

#include "cli/default_kernels.hpp"
#include "cli/selection.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "jit/nvrtc.hpp"
#include "tuner/cost_model.hpp"
#include "tuner/search.hpp"

namespace sparsesmith {
namespace {

template <class T>
T read_at(const std::string& cubin, std::size_t offset) {
  T value{};
  std::memcpy(&value, &cubin.at(offset), sizeof value);
  return value;
}

/// The section .nv.info lists attributes: a format, a kind and a size, and then a symbol and a value.
Resources resources_of(const std::string& cubin) {
  constexpr char sized_format = 0x04, frame_bytes = 0x11, register_count = 0x2f;
  const auto header = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](std::size_t i) {
    return read_at<Elf64_Shdr>(cubin, header.e_shoff + i * sizeof(Elf64_Shdr));
  };
  Resources found;
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr own = section(i);
    if (std::strcmp(&cubin.at(section(header.e_shstrndx).sh_offset + own.sh_name), ".nv.info") != 0) continue;
    for (std::size_t at = own.sh_offset; at < own.sh_offset + own.sh_size;) {
      if (cubin[at + 1] == register_count)
        found.registers = std::max(found.registers, read_at<int>(cubin, at + 8));
      if (cubin[at + 1] == frame_bytes)
        found.local_bytes = std::max(found.local_bytes, read_at<int>(cubin, at + 8));
      at += 4U + (cubin[at] == sized_format ? read_at<std::uint16_t>(cubin, at + 2) : 0U);
    }
  }
  return found;
}

class CompilingBench final : public Bench {
 public:
  CompilingBench(const Catalog& catalog, const Sources& sources, const Nvrtc& nvrtc)
      : catalog_(catalog), sources_(sources), nvrtc_(nvrtc) {}

  Trial admit(const Config& config) override {
    const Plan plan = catalog_.admit(config).value().plan;
    Trial trial{.config = config.text()};
    for (const Step& step : plan.steps) {
      const auto [known, is_new] = compiled_.try_emplace(step.kernel.source());
      if (is_new) known->second = resources_of(nvrtc_.compile(sources_.expand(known->first), {}));
      trial.resources.registers = std::max(trial.resources.registers, known->second.registers);
      trial.resources.local_bytes = std::max(trial.resources.local_bytes, known->second.local_bytes);
    }
    if (trial.resources.local_bytes > 0) trial.verdict = Verdict::spills;
    time_us_ = estimate_us(plan, catalog_.target());
    if (time_us_ == 0) time_us_ = 1e4;
    for (const auto& [name, value] : config.values())
      time_us_ *=
          1 +
          0.12 * Random(std::hash<std::string>{}(text("{} {} {}", config.family(), name, value))).uniform();
    return trial;
  }

  std::vector<double> time(int, int count) override {
    return std::vector(static_cast<std::size_t>(count), time_us_);
  }

 private:
  const Catalog& catalog_;
  const Sources& sources_;
  const Nvrtc& nvrtc_;
  std::map<std::string, Resources> compiled_;
  double time_us_ = 0;
};

void measure(const std::vector<std::string>& words) {
  require(words.size() > 2, "usage: bench_spills ARCHITECTURE TRIALS PRESET...");
  const auto card = std::ranges::find(cli::common_cards(), std::stoi(words[0]), &DeviceInfo::architecture);
  require(card != cli::common_cards().end(), "no common card is sm_{}", words[0]);
  const Settings settings;
  const Platform platform = real_platform(settings);
  const Nvrtc nvrtc({settings.nvrtc_places}, card->architecture);
  std::vector<std::pair<std::string, Problem>> passes;
  for (const Workload& workload :
       cli::named_workloads({.presets = {words.begin() + 2, words.end()}}, Log(LogLevel::warn))) {
    for (const Direction direction : workload.problem.directions())
      passes.emplace_back(text("{}, {}", workload.title(), name_of(direction)),
                          workload.problem.facing(direction));
  }
  std::atomic<std::int64_t> all_trials = 0, all_spills = 0;
  parallel_for(std::ssize(passes), usable_cores(), [&](std::int64_t i) {
    const auto& [title, problem] = passes[static_cast<std::size_t>(i)];
    const Catalog catalog = platform.catalog(problem, *card);
    const CatalogSpace space(catalog);
    CompilingBench bench(catalog, *platform.sources, nvrtc);
    SearchOptions options{.evaluations = std::stoul(words[1]), .lookahead = 16};
    for (const Candidate& guess : catalog.guesses()) options.seeds.push_back(guess.config);
    const std::vector<Trial> trials =
        search(space, *make_strategy(default_strategy, space, 0), bench, options);
    const std::int64_t spills = std::ranges::count(trials, Verdict::spills, &Trial::verdict);
    cli::print(text("{}: {} of {}\n", title, spills, trials.size()));
    all_trials += std::ssize(trials);
    all_spills += spills;
  });
  cli::print(text("{}, {}: {} of {} trials spill\n", card->name, nvrtc.version(), all_spills.load(),
                  all_trials.load()));
}

}  // namespace
}  // namespace sparsesmith

int main(int argc, char** argv) {
  try {
    sparsesmith::measure({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
