#include <vector>

#include "feed/binpack_chunk.hpp"

namespace sparsesmith::feed {
namespace {

using binpack::Chunk;

/// Each stage runs for all the chunks before the next, so that their chains of dependent instructions
/// overlap.
template <class Bits>
void decode_in_stages(std::span<Chunk> active, const Bits& bits) {
  while (!active.empty()) {
    for (std::size_t i = active.size(); i-- > 0;) {
      if (active[i].has_move(bits.tables)) [[likely]]
        continue;
      active[i] = active.back();
      active = active.first(active.size() - 1);
    }
    for (Chunk& chunk : active) chunk.choose_piece(bits);
    for (Chunk& chunk : active) chunk.find_targets(bits.tables);
    for (Chunk& chunk : active) chunk.choose_target(bits);
    for (Chunk& chunk : active) chunk.finish_move(bits.tables);
  }
}

}  // namespace

void decode_chunks(std::span<const Source* const> sources, Instructions instructions) {
  std::vector<Chunk> chunks;
  chunks.reserve(sources.size());
  for (const Source* source : sources) chunks.emplace_back(*source);
#ifdef __x86_64__
  // A step of all lanes takes as long as about three chunks' stages.
  if (instructions == Instructions::avx512 && chunks.size() >= 3) return avx512::decode_binpack(chunks);
#endif
  with_instructions(instructions, [&](const auto& bits) { decode_in_stages(chunks, bits); });
}

}  // namespace sparsesmith::feed
