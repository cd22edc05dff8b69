// As in tile_reduce, a block holds args.tile gradient rows by one slice in shared memory, and groups of
// P::lanes lanes walk the tile's sorted entries, with one atomic for each segment.
//
// A shuffle takes the same path through L1 as a row does, and that path bounds the kernel. So the entries
// come two to a word, and only a segment's last word is tested and carries a feature.
#pragma once

#include "kernels/nnue/backward/add_to_table.cuh"
#include "kernels/nnue/backward/tiles.cuh"
#include "kernels/nnue/families/packed_reduce/words.cuh"

namespace sparsesmith {

/// One group's walk over its words, for a tile of `Columns` columns.
template <class P, int Columns>
class WordWalk {
 public:
  static constexpr int V = P::vector, lanes = smaller(P::lanes, Columns / V), chunks = Columns / V / lanes;

  SPARSESMITH_DEVICE WordWalk(const ArgsOf<P>& args, unsigned tile_number) : tile_(args, tile_number) {
    constexpr unsigned unit = packed::share_unit, groups = P::threads / lanes;
    const unsigned words = *tile_.length, group = threadIdx.x / lanes;
    length_ = (words + groups * unit - 1) / (groups * unit) * unit;
    position_ = group * length_ + threadIdx.x % lanes * 4;
    end_ = smaller(group * length_ + length_, words);
    is_cut_ = group * length_ + length_ < words;
    read_ahead();
  }

  template <bool Whole>
  SPARSESMITH_DEVICE void add_to_table(const ArgsOf<P>& args, int first_column) {
    int column[chunks];
    unsigned offset[chunks];
    bool active[chunks];
#pragma unroll
    for (int c = 0; c < chunks; ++c) {
      // Neighbouring groups take their chunks in different orders, and so do not meet in the banks.
      const unsigned vector = (c ^ threadIdx.x / lanes % chunks) * lanes + threadIdx.x % lanes;
      column[c] = first_column + static_cast<int>(vector) * (P::spread ? 1 : V);
      offset[c] = vector * V * 4;
      active[c] = Whole || column[c] < P::width;
    }
    const AddToTable<P, chunks, (P::spread ? Columns / V : 0)> write(args, column, active);
    const SharedPlace places[] = {SharedPlace(offset[0]), SharedPlace(offset[chunks - 1])};
    Progress progress{};
    for (unsigned done = 0; done < length_; done += lanes * 4) {
      const Words<16> mine = take();
      const int holders = static_cast<int>(smaller<unsigned>(lanes, (length_ - done) / 4));
#pragma unroll 1
      for (int holder = 0; holder < holders; ++holder) {
#pragma unroll
        for (int first = 0; first < 4; first += P::in_flight)
          add_words(mine.at + first, holder, places, progress, write);
      }
    }
    if (!is_cut_ || packed::closes(tile_.words[end_ - 1])) return;
    progress.segment.feature = tile_.cut_features[end_ / packed::share_unit - 1];
    write(progress.segment);
  }

 private:
  struct Progress {
    Segment<V, chunks> segment;
    unsigned last_word;
    /// A skipped read leaves its registers as they were, so the same ones serve every turn.
    Floats<V> upper[P::in_flight][chunks];
  };

  SPARSESMITH_DEVICE void read_ahead() {
    if (position_ < end_) next_ = load_words<16>(tile_.words + position_);
  }

  /// Gives this lane's next four words.
  SPARSESMITH_DEVICE Words<16> take() {
    Words<16> words;
#pragma unroll
    for (int u = 0; u < 4; ++u) words.at[u] = position_ + u < end_ ? next_.at[u] : 0;
    position_ += lanes * 4;
    read_ahead();
    return words;
  }

  /// Adds P::in_flight of the words that lane `holder` has.
  template <class Write>
  static SPARSESMITH_DEVICE void add_words(const unsigned* held, int holder, const SharedPlace (&places)[2],
                                           Progress& progress, const Write& write) {
    unsigned words[P::in_flight];
    Floats<V> lower[P::in_flight][chunks];
#pragma unroll
    for (int u = 0; u < P::in_flight; ++u) {
      words[u] = __shfl_sync(whole_warp, held[u], holder, lanes);
      const unsigned lower_row = kept_in_register(words[u] & packed::row_mask);
      const unsigned upper_row = kept_in_register(words[u] >> 16);
#pragma unroll
      for (int c = 0; c < chunks; ++c) {
        lower[u][c] = *static_cast<const Floats<V>*>(places[c] + lower_row * (Columns * 4));
        places[c].read_unless(packed::closes(words[u]), upper_row * (Columns * 4), progress.upper[u][c]);
      }
    }
#pragma unroll
    for (int u = 0; u < P::in_flight; ++u) {
#pragma unroll
      for (int c = 0; c < chunks; ++c) {
        add_unless(packed::closes(progress.last_word), lower[u][c], progress.segment.sum[c]);
        add_unless(packed::closes(words[u]), lower[u][c], progress.upper[u][c]);
        progress.segment.sum[c] = lower[u][c];
      }
      progress.last_word = words[u];
      progress.segment.feature = packed::feature_of(words[u]);
      if (packed::closes(words[u])) write(progress.segment);
    }
  }

  packed::Tile tile_;
  unsigned position_, end_, length_;  ///< The length is the same for every group.
  bool is_cut_;                       ///< Whether another share follows this one.
  Words<16> next_{};
};

template <class P, class Prologue>
SPARSESMITH_DEVICE void packed_reduce(const ArgsOf<P>& args) {
  const Place place =
      place_of_block<P::slice_major>(groups_of(P::width, P::columns), groups_of(args.rows, args.tile));
  const int first_column = Prologue::template first_column<P::columns>(place.slice);
  with_tile_width<P, P::columns>(first_column, [&](auto width, auto is_whole) {
    constexpr int columns = decltype(width)::value, vectors = columns / P::vector;
    constexpr bool whole = decltype(is_whole)::value;
    WordWalk<P, columns> walk(args, place.part);
    auto* zeros = static_cast<float*>(shared_memory());
    if (threadIdx.x < columns) zeros[threadIdx.x] = 0;
    const auto sum = stage_tile<P, Prologue, columns, columns, whole, P::spread>(
        args, static_cast<int>(place.part) * args.tile, first_column, zeros + columns);
    if constexpr (P::has_bias) {
      add_to_bias<P, vectors>(elements<float>(args.grad_bias),
                              first_column + static_cast<int>(threadIdx.x % vectors) * P::vector, sum);
    }
    __syncthreads();
    walk.template add_to_table<whole>(args, first_column);
  });
}

}  // namespace sparsesmith
