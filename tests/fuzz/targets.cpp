// libFuzzer targets for the readers; SPARSESMITH_FUZZ_TARGET names one. A reader may refuse its input with an
// Error. Anything else, and any accepted input that breaks what its users rely on, is a finding.
#include <cstdlib>
#include <set>

#include "core/error.hpp"
#include "core/registry.hpp"
#include "feed/data_file.hpp"
#include "feed/filters.hpp"
#include "kernels/nnue/board_features/host_rows.h"
#include "samples/sample_file.hpp"
#include "tuning/recording_file.hpp"
#include "workload/sample.hpp"

namespace sparsesmith::fuzz {

void must(bool condition) {
  if (!condition) std::abort();
}

void sample(std::string_view bytes) {
  const IndexSample read = parse_sample(bytes);
  require_rows_fit(read.rows, read.inputs.value_or(largest_table_rows), read.max_active);
  must(unpack_rows(pack_rows(read.rows)) == read.rows);
}

void npy(std::string_view bytes) {
  if (!bytes.starts_with("PK")) sample(bytes);
}

void npz(std::string_view bytes) {
  if (bytes.starts_with("PK")) sample(bytes);
}

/// A problem's key, a line break, and a config.
void config(std::string_view bytes) {
  const std::size_t end = std::min(bytes.find('\n'), bytes.size());
  const Config parsed = Config::parse(bytes.substr(std::min(end + 1, bytes.size())));
  must(Config::parse(parsed.text()) == parsed);
  const DeviceInfo gpu{DeviceKind::cuda, "gpu", 132, 90, 2048, 232448};
  const Catalog catalog({Problem::parse(bytes.substr(0, end)), gpu}, all_families());
  for (const auto& candidate : {catalog.admit(parsed), catalog.admit_nearest(parsed)}) {
    if (candidate) must(!kernel_sources().fingerprint(candidate->plan).empty());
  }
}

void recording(std::string_view bytes) {
  const Replay result = replay(parse_recording(bytes, true), {std::string(default_strategy), 12, 2, true}, 0);
  must(!result.fractions.empty() && result.fractions.back() >= 0 && result.fractions.back() <= 1);
}

/// Every decoder gets the bytes, under every set of instructions, and its positions go through the filters
/// and board-features. The buffer ends with the decoders' slack, so that a load past it is a finding.
void positions(std::string_view bytes) {
  using namespace feed;
  static const Filters filters({.simple_eval_skipping = 100});
  static std::vector<int> table(chess::attack_table_size);
  BoardArgs args{};
  args.piece_tables.data = args.attack_table.data = args.pair_table.data = table.data();
  format_of(bytes);
  std::vector<unsigned char> padded(bytes.size() + decoding_slack);
  std::ranges::copy(bytes, padded.begin());
  for (const Format format : {Format::binpack, Format::bin, Format::bulletformat, Format::viriformat}) {
    std::set<std::uint64_t> digests;
    for (const Instructions instructions : {Instructions::baseline, best_instructions(false)}) {
      FilterMemory memory;
      Random random(0);
      std::vector<Position> kept;
      std::uint64_t sum = 0;
      const Source source{format, {padded.data(), bytes.size()}, [&](std::span<Position> block) {
                            for (const Position& position : block) {
                              must(position.board.is_sound() && std::abs(position.result) <= 1);
                              chess::HostRows().fill(args, chess::most_piece_tables, position.board);
                              sum = 3 * sum + position.board.occupied();
                            }
                            filters.sift(block, memory, random, instructions, kept);
                          }};
      // The wide decoder needs three chunks. Damage ends all of them at once, and the first meets it first.
      const Source other{format, source.bytes, [](std::span<Position>) {}};
      try {
        decode(std::array{source, other, other}, instructions);
      } catch (const Damage& damage) {
        must(damage.offset <= bytes.size());
        sum += damage.offset;
      }
      digests.insert(sum + kept.size());
    }
    must(digests.size() == 1);
  }
}

}  // namespace sparsesmith::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    sparsesmith::fuzz::SPARSESMITH_FUZZ_TARGET({data, size});
  } catch (const sparsesmith::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
