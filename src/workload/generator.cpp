#include "workload/generator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/numbers.hpp"
#include "core/text.hpp"

namespace sparsesmith {
namespace {

/// Walker's alias method: one random number and one table access for each draw.
class Distribution {
 public:
  explicit Distribution(std::vector<double> weights) : keep_(std::move(weights)), alias_(keep_.size()) {
    const double mean = std::accumulate(keep_.begin(), keep_.end(), 0.0) / static_cast<double>(keep_.size());
    std::vector<std::size_t> light, heavy;
    for (std::size_t i = 0; i < keep_.size(); ++i) {
      keep_[i] /= mean;
      alias_[i] = i;
      (keep_[i] < 1 ? light : heavy).push_back(i);
    }
    while (!light.empty() && !heavy.empty()) {
      const std::size_t donor = heavy.back();
      alias_[light.back()] = donor;
      keep_[donor] -= 1 - keep_[light.back()];
      light.pop_back();
      if (keep_[donor] < 1) {
        heavy.pop_back();
        light.push_back(donor);
      }
    }
  }

  std::size_t draw(Random& random) const {
    const double position = random.uniform() * static_cast<double>(keep_.size());
    const auto cell = static_cast<std::size_t>(position);
    return position - static_cast<double>(cell) < keep_[cell] ? cell : alias_[cell];
  }

 private:
  std::vector<double> keep_;
  std::vector<std::size_t> alias_;
};

/// A beta distribution over the lengths above the shortest, with the profile's mean and deviation.
Distribution length_distribution(const Profile& profile) {
  const int count = profile.longest - profile.shortest + 1;
  std::vector<double> weights(static_cast<std::size_t>(count), 1);
  if (count <= 2) return Distribution(weights);
  const double mean = std::clamp((profile.mean_length - profile.shortest + 0.5) / count, 0.05, 0.95);
  const double variance = std::pow(profile.length_deviation / count, 2);
  const double size = std::max(2.0, mean * (1 - mean) / variance - 1);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double x = (static_cast<double>(i) + 0.5) / count;
    weights[i] = std::pow(x, mean * size - 1) * std::pow(1 - x, (1 - mean) * size - 1);
  }
  return Distribution(weights);
}

Distribution rank_distribution(const Profile& profile, std::int64_t inputs) {
  constexpr std::int64_t most_ranks = 1 << 22;
  std::vector<double> weights(static_cast<std::size_t>(std::min(inputs, most_ranks)));
  std::size_t segment = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const auto rank = static_cast<double>(i + 1);
    while (segment + 2 < profile.frequencies.size() && rank > profile.frequencies[segment + 1].first)
      ++segment;
    const auto [from_rank, from] = profile.frequencies[segment];
    const auto [to_rank, to] = profile.frequencies[segment + 1];
    weights[i] = from * std::pow(rank / from_rank, std::log(to / from) / std::log(to_rank / from_rank));
  }
  return Distribution(weights);
}

}  // namespace

// The frequencies are fitted so that a batch of 32,768 rows has the skew of Stockfish's (docs/workloads.md).
Profile threats_profile() {
  return {"threats",
          3,
          112,
          52.0,
          25.6,
          {{1, 16300},
           {8, 9300},
           {64, 3850},
           {256, 1250},
           {1024, 275},
           {4096, 43},
           {12000, 8.2},
           {40000, 0.5},
           {88944, 0.012}}};
}

Profile halfka_profile() {
  return {"halfka",
          3,
          32,
          19.8,
          7.1,
          {{1, 15900},
           {2, 9900},
           {8, 6000},
           {32, 3400},
           {64, 1880},
           {256, 410},
           {1024, 85},
           {4096, 10.5},
           {12000, 0.62},
           {24576, 0.02}}};
}

Profile uniform_profile(int length) {
  return {"uniform", length, length, static_cast<double>(length), 0, {{1, 1}, {2, 1}}, true};
}

Profile zipf_profile(int length, double exponent) {
  return {text("zipf-{}x{}", exponent, length), length, length, static_cast<double>(length), 0,
          {{1, 1}, {2, std::exp2(-exponent)}},  false,  true};
}

Profile profile_for(std::int64_t max_active) {
  constexpr std::int64_t threats_max_active = 288;
  Profile profile = max_active <= 48 ? halfka_profile() : threats_profile();
  const std::int64_t longest =
      std::min(max_active, std::max<std::int64_t>(112, max_active * 112 / threats_max_active));
  const double scale = static_cast<double>(longest) / profile.longest;
  profile.longest = static_cast<int>(longest);
  profile.shortest = static_cast<int>(std::ceil(profile.shortest * scale));
  profile.mean_length *= scale;
  profile.length_deviation *= scale;
  return profile;
}

IndexRows generate_rows(const Profile& profile, std::int64_t inputs, std::int64_t rows, std::uint64_t seed,
                        std::uint64_t stream) {
  const Distribution lengths = length_distribution(profile), ranks = rank_distribution(profile, inputs);
  // Multiplying by a number coprime to the table's size scatters the ranks over it, one to one.
  const auto size = static_cast<std::uint64_t>(inputs);
  std::uint64_t stride = size * 618 / 1000 + 1;
  while (std::gcd(stride, size) != 1) ++stride;
  const std::uint64_t shift = seed % size;

  Random random(seed, stream);
  IndexRows result;
  std::vector<std::int32_t> row;
  std::vector<std::int64_t> last_row_of(std::min<std::size_t>(size, 1 << 22), -1);
  for (std::int64_t r = 0; r < rows; ++r) {
    if (r % 2 == 0) row.resize(static_cast<std::size_t>(profile.shortest) + lengths.draw(random));
    for (std::int32_t& feature : row) {
      // A chess feature is active once at most. A small table may leave no choice but to repeat one.
      std::size_t rank = ranks.draw(random);
      for (int tries = 0; !profile.repeats && last_row_of[rank] == r && tries < 8; ++tries)
        rank = ranks.draw(random);
      last_row_of[rank] = r;
      feature = static_cast<std::int32_t>((rank * stride + shift) % size);
    }
    if (profile.sorted) std::ranges::sort(row);
    result.add_row(row);
  }
  return result;
}

IndexRows generate_parts(const std::vector<std::int64_t>& parts, std::int64_t length, std::int64_t rows,
                         std::uint64_t seed, std::uint64_t stream) {
  constexpr double power = -20;
  std::vector<double> spans(parts.size());
  std::ranges::transform(parts, spans.begin(),
                         [](std::int64_t size) { return std::pow(size, 1 / power) - 1; });
  Random random(seed, stream);
  IndexRows result;
  std::vector<std::int32_t> row;
  for (std::int64_t r = 0; r < rows; ++r, row.clear()) {
    std::int64_t first = 0;
    for (std::size_t part = 0; part < parts.size(); first += parts[part++]) {
      for (std::int64_t i = 0; i < length; ++i) {
        const auto index = static_cast<std::int64_t>(std::pow(random.uniform() * spans[part] + 1, power));
        row.push_back(static_cast<std::int32_t>(first + std::min(index, parts[part] - 1)));
      }
    }
    result.add_row(row);
  }
  return result;
}

}  // namespace sparsesmith
