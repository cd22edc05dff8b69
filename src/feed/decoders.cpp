#include "feed/decoders.hpp"

#include <vector>

namespace sparsesmith::feed {

const char* name_of(Format format) {
  constexpr const char* names[] = {"binpack", ".bin", "bulletformat", "viriformat"};
  return names[static_cast<int>(format)];
}

void decode(std::span<const Source> sources, Instructions instructions) {
  std::vector<const Source*> chunks;
  for (const Source& source : sources) {
    if (source.format == Format::binpack) chunks.push_back(&source);
    if (source.format == Format::bin) decode_bin(source);
    if (source.format == Format::bulletformat) decode_bulletformat(source);
    if (source.format == Format::viriformat) decode_viriformat(source);
  }
  decode_chunks(chunks, instructions);
}

}  // namespace sparsesmith::feed
