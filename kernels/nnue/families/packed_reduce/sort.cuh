// Sorts each tile's entries into the words of words.cuh.
//
// The first kernel takes the padding out of the index rows, on all multiprocessors, and the second sorts the
// lists that it leaves. In both, the blocks past the batch clear the gradients.
#pragma once

#include "kernels/nnue/backward/gradients.cuh"
#include "kernels/nnue/families/packed_reduce/words.cuh"
#include "kernels/sorts/tile_sort.cuh"

namespace sparsesmith {

/// A list has the entries of `list_rows` index rows. Each is its feature, with its row in the tile above
/// that.
SPARSESMITH_DEVICE unsigned* entry_list(const LayerArgs& args, int list) {
  return elements<unsigned>(args.entry_rows) + 1LL * list * packed::list_rows * args.slots;
}

template <class P>
SPARSESMITH_DEVICE void list_entries(const ArgsOf<P>& args) {
  constexpr int block_rows = P::threads / 32 * packed::list_rows;
  const unsigned listing = groups_of(args.rows, block_rows);
  if (blockIdx.x >= listing) return clear_piece<P>(args, blockIdx.x - listing);
  const int list = static_cast<int>(blockIdx.x * (P::threads / 32) + threadIdx.x / 32);
  const int first_row = list * packed::list_rows, tile = first_row / args.tile;
  if (first_row >= args.rows) return;
  unsigned* entries = entry_list(args, list);
  unsigned count = 0;
  for_each_entry<P, packed::list_rows>(
      args, static_cast<int>(blockIdx.x) * block_rows, block_rows, [&](const Entry& entry) {
        entries[entry.earlier] =
            static_cast<unsigned>(entry.row - tile * args.tile + 1) << packed::feature_bits | entry.feature;
        count = entry.earlier + 1;
      });
  count = largest_across_lanes<1>(count);
  if (threadIdx.x % 32 != 0) return;
  elements<unsigned>(args.list_lengths)[list] = count;
  if (first_row == tile * args.tile) *packed::Tile(args, tile).length = 0;
}

template <class P>
struct ListedEntries {
  const ArgsOf<P>& args;
  int tile;
  packed::Tile sorted{args, static_cast<unsigned>(tile)};

  /// An entry is its row in the tile, from 1.
  template <class Visit>
  SPARSESMITH_DEVICE void for_each(Visit visit) const {
    constexpr int together = P::most_slots <= 32 ? 2 : 4, warps = P::threads / 32;
    const int lists = args.tile / packed::list_rows;
    const int end = smaller(tile * lists + lists, groups_of(args.rows, packed::list_rows));
    const auto length_of = [&](int list) {
      return list < end ? load_once(elements<unsigned>(args.list_lengths) + list) : 0;
    };
    int list = tile * lists + static_cast<int>(threadIdx.x / 32);
    for (unsigned next_length = length_of(list); list < end; list += warps) {
      const unsigned length = next_length;
      next_length = length_of(list + warps);
#pragma unroll 1
      for (unsigned first = threadIdx.x % 32 * 4; first < length; first += together * 128) {
        Words<16> entries[together] = {};
#pragma unroll
        for (int i = 0; i < together; ++i) {
          if (first + i * 128 < length)
            entries[i] = load_words<16>(entry_list(args, list) + (first + i * 128));
        }
#pragma unroll
        for (int i = 0; i < together * 4; ++i) {
          const unsigned entry = entries[i / 4].at[i % 4], feature = entry & packed::feature_mask;
          if (first + i / 4 * 128 + i % 4 < length) visit(feature, entry >> packed::feature_bits);
        }
      }
    }
  }

  /// Room is counted in words, and positions in halves of words.
  static SPARSESMITH_DEVICE unsigned room_for(unsigned count) { return count / 2 + (count > 0); }

  SPARSESMITH_DEVICE unsigned claim(unsigned room, unsigned, unsigned* shared) const {
    if (threadIdx.x == 0) *shared = atomicAdd(sorted.length, room);
    __syncthreads();
    return *shared;
  }

  SPARSESMITH_DEVICE unsigned open(unsigned feature, unsigned start, unsigned count) const {
    sorted.words[start + count / 2] = packed::closing_bit | feature << packed::row_bits;
    return 2 * start;
  }

  SPARSESMITH_DEVICE void place(unsigned half, unsigned feature, unsigned row) const {
    // A lower half may be that of a closing word, so it repeats the feature's lowest bits.
    reinterpret_cast<unsigned short*>(sorted.words)[half] =
        static_cast<unsigned short>(half % 2 == 0 ? feature << packed::row_bits | row : row);
    if ((half + 1) % (2 * packed::share_unit) == 0)
      sorted.cut_features[half / (2 * packed::share_unit)] = feature;
  }
};

template <class P>
SPARSESMITH_DEVICE void pack_tiles(const ArgsOf<P>& args) {
  const unsigned sorting = groups_of(args.rows, args.tile) * P::parts;
  if (blockIdx.x >= sorting) return clear_piece<P>(args, P::early_pieces + blockIdx.x - sorting);
  sort_tile<P>(ListedEntries<P>{args, static_cast<int>(blockIdx.x / P::parts)});
}

}  // namespace sparsesmith
