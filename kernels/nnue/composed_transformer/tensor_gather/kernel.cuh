// Tensor cores sum the batch's hottest rows exactly: the hits are a 2:4 sparse matrix of ones, and a slice of
// the 16-bit rows is two planes of bytes in shared memory. The other entries are gathered into the same
// accumulators. Four lanes take both views of a position over 32 columns of each half, so the epilogue needs
// no shuffle.
#pragma once

#include "kernels/nnue/composed_transformer/tensor_gather/sparse_mma.cuh"
#include "kernels/nnue/double_transformer/epilogue.cuh"
#include "kernels/nnue/hot_rows.cuh"

namespace sparsesmith {

template <class P>
struct Hits {
  static constexpr unsigned steps = P::hot / 64, groups = P::hot / 4;
  const LayerArgs& args;

  /// Neighbouring hot rows often come together, so they go to different groups of four.
  static SPARSESMITH_DEVICE unsigned column_of(unsigned hot_id) {
    return hot_id % groups * 4 + hot_id / groups;
  }
  static SPARSESMITH_DEVICE unsigned hot_id_of(unsigned column) { return column % 4 * groups + column / 4; }

  /// Eight positions have 32 words of places for each step, and then 16 of values.
  SPARSESMITH_DEVICE unsigned* places(unsigned position, unsigned step) const {
    return elements<unsigned>(args.hot_list) + (position / 8ULL * steps + step) * 48 + position % 8 * 4;
  }
  SPARSESMITH_DEVICE unsigned* values(unsigned position, unsigned step) const {
    return places(position, step) + 32 - position % 8 * 2;
  }
  SPARSESMITH_DEVICE unsigned* cold(int row) const {
    return elements<unsigned>(args.entry_keys) + 1LL * row * ((args.slots + 7) & ~7);
  }
};

/// A warp takes one index row. Repeats, and a third hit in a group of four, stay cold.
template <class P>
SPARSESMITH_DEVICE void encode_hits(const ArgsOf<P>& args) {
  const Hits<P> hits{args};
  const int row = static_cast<int>(blockIdx.x * (P::threads / 32) + threadIdx.x / 32);
  const unsigned lane = threadIdx.x % 32;
  unsigned *bits = static_cast<unsigned*>(shared_memory()) + threadIdx.x / 32 * 32, count = 0;
  const auto put_cold = [&](bool is_cold, unsigned feature) {
    const unsigned lanes = __ballot_sync(whole_warp, is_cold);
    if (is_cold) hits.cold(row)[count + __popc(lanes & ((1U << lane) - 1))] = feature;
    count += __popc(lanes);
  };
  bits[lane] = 0;
  __syncthreads();
  PsqtSum<P> psqt(args, row);
  RowCursor<P, 32> cursor;
  cursor.start(args, row);
  while (cursor.advance(args)) {
    const unsigned hot_id = cursor.holds_entry() ? HotRows(args).id_of(cursor.feature) : not_hot;
    psqt.add(args, cursor);
    const unsigned column = hits.column_of(hot_id), bit = 1U << column % 32;
    const bool is_hit = hot_id != not_hot && (atomicOr(bits + column / 32, bit) & bit) == 0;
    put_cold(cursor.holds_entry() && !is_hit, cursor.feature);
  }
  psqt.template finish<32>(args, row);
  __syncthreads();

  // All eight groups of a word are worked out at once. Each takes its lowest and its highest hit.
  constexpr unsigned ones = 0x11111111U;
  const unsigned word = bits[lane], b0 = word & ones, b1 = word >> 1 & ones, b2 = word >> 2 & ones,
                 b3 = word >> 3 & ones;
  const unsigned first1 = ~b0 & b1, first2 = ~b0 & ~b1 & b2, first0 = ones & ~first1 & ~first2;
  const unsigned second1 = first0 & b1 & ~b2 & ~b3, second2 = ~first2 & b2 & ~b3,
                 second3 = ones & ~second1 & ~second2;
  const unsigned firsts = b0 | b1 | b2, seconds = second1 | second2 | b3;
  unsigned left = word & ~(first0 | (first1 | second1) << 1 | (first2 | second2) << 2 | second3 << 3);
  for (; __any_sync(whole_warp, left != 0); left &= left - 1) {
    const unsigned column = 32 * lane + __ffs(static_cast<int>(left)) - 1;
    put_cold(left != 0, left != 0 ? HotRows(args).rows[hits.hot_id_of(column)] : 0);
  }
  // Bit t of byte j is lane t's value j. The upper 32 columns have the upper bit of each half byte.
  unsigned values = 0;
#pragma unroll
  for (unsigned v = 0; v < 16; ++v)
    values |= ((v % 2 == 0 ? firsts : seconds) >> v / 2 * 4 & 1) << (v % 4 * 8 + v / 4);
  values |= __shfl_xor_sync(whole_warp, values, 1) << 4;
  if (row >= args.rows) return;
  if (lane == 0) elements<unsigned>(args.list_lengths)[row] = count;
  if (lane >= 2 * hits.steps) return;
  hits.places(row / 2, lane / 2)[lane % 2 * 2 + row % 2] =
      first1 | first2 << 1 | (second1 | second3) << 2 | (second2 | second3) << 3;
  if (lane % 2 == 0) hits.values(row / 2, lane / 2)[row % 2] = values;
}

template <class P>
class TensorSlice {
 public:
  /// For each run of eight positions, each half and each pair of columns: both views' sums.
  using Sums = int[P::runs][8][4];

  SPARSESMITH_DEVICE TensorSlice(const ArgsOf<P>& args, int first_column)
      : args_(args), table_(Table<P>::column(args, first_column)) {}

  /// The whole block calls it; a barrier must follow.
  SPARSESMITH_DEVICE void pin() const {
#pragma unroll 2
    for (unsigned item = threadIdx.x; item < 2 * P::hot; item += P::threads) {
      const unsigned step = item / 128, group = item % 16, vector = item / 16 % 8;
      Words<16> rows[4] = {};
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        const unsigned feature = HotRows(args_).rows[Hits<P>::hot_id_of(64 * step + 4 * group + i)];
        if (feature < P::inputs)
          rows[i] = load_words<16>(table_ + Table<P>::offset(args_, feature) + 16 * vector);
      }
#pragma unroll
      for (unsigned byte = 0; byte < 16; ++byte) {
        unsigned word = 0;
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) word |= (rows[i].at[byte / 4] >> byte % 4 * 8 & 255) << 8 * i;
        fragment(byte % 2, step, vector / 4 * 4 + byte / 4, (vector % 4 * 2 + byte / 2 % 2) * 4 + group % 4)
            .at[group / 4] = word;
      }
    }
  }

  template <unsigned Plane>
  SPARSESMITH_DEVICE void add_plane(Sums& sums, const int (&positions)[P::runs]) const {
    const Hits<P> hits{args_};
    const unsigned t = threadIdx.x % 4;
    unsigned places[P::runs];
    Words<8> values[P::runs];
    const auto read = [&](unsigned step) {
#pragma unroll
      for (int run = 0; run < P::runs; ++run) {
        places[run] = load_words<4>(hits.places(positions[run], step) + t).at[0];
        values[run] = load_words<8>(hits.values(positions[run], step));
      }
    };
    read(0);
#pragma unroll 2
    for (unsigned step = 0; step < hits.steps; ++step) {
      SparseFragment a[P::runs];
#pragma unroll
      for (int run = 0; run < P::runs; ++run) {
        a[run].places = places[run];
#pragma unroll
        for (unsigned i = 0; i < 4; ++i)
          a[run].values[i] = values[run].at[i % 2] >> (i / 2 * 4 + t) & 0x01010101U;
      }
      read(smaller(step + 1, hits.steps - 1));
#pragma unroll
      for (unsigned pair = 0; pair < 8; ++pair) {
        const Words<16> b = fragment(Plane, step, pair, threadIdx.x % 32);
#pragma unroll
        for (int run = 0; run < P::runs; ++run) add_sparse_product<Plane == 1>(sums[run][pair], a[run], b);
      }
    }
  }

  /// Eight lanes read whole lines. Both views go together, with P::in_flight entries each.
  SPARSESMITH_DEVICE void add_cold(int (&sums)[4][4], int position, Words<8> lengths) const {
    const Hits<P> hits{args_};
    const char* table = kept_in_register(table_ + threadIdx.x % 8 * 16);
    Words<4 * P::in_flight> next[2] = {};
    const auto read = [&](unsigned done) {
#pragma unroll
      for (int view = 0; view < 2; ++view) {
        if (done < lengths.at[view])
          next[view] = load_words<4 * P::in_flight>(hits.cold(2 * position + view) + done);
      }
    };
    read(0);
#pragma unroll 1
    for (unsigned done = 0; __any_sync(whole_warp, done < larger(lengths.at[0], lengths.at[1]));
         done += P::in_flight) {
      Words<16> terms[2 * P::in_flight] = {};
#pragma unroll
      for (unsigned i = 0; i < 2 * P::in_flight; ++i) {
        const char* row = table + Table<P>::offset(args_, next[i % 2].at[i / 2]);
        if (done + i / 2 < lengths.at[i % 2]) terms[i] = load_words<16>(row);
      }
      read(done + P::in_flight);
#pragma unroll
      for (unsigned i = 0; i < 2 * P::in_flight; ++i) {
#pragma unroll
        for (unsigned w = 0; w < 4; ++w) {
          int* pair = sums[w] + i % 2 * 2;
          pair[0] = add_low_half(pair[0], static_cast<int>(terms[i].at[w]));
          pair[1] += static_cast<int>(terms[i].at[w]) >> 16;
        }
      }
    }
  }

 private:
  static SPARSESMITH_DEVICE Words<16>& fragment(unsigned plane, unsigned step, unsigned pair, unsigned lane) {
    return static_cast<Words<16>*>(shared_memory())[((plane * Hits<P>::steps + step) * 8 + pair) * 32 + lane];
  }

  const ArgsOf<P>& args_;
  const char* table_;
};

template <class P>
SPARSESMITH_DEVICE void finish_position(const ArgsOf<P>& args, int position, int offset, bool active,
                                        const int (&sums)[4][4]) {
  const int side = static_cast<int>(threadIdx.x / 4 % 2);
  const Floats<8> bias = Table<P>::template bias<8>(args, side * (l1_of<P> / 2) + offset);
  Halves<4> views[2];
#pragma unroll
  for (int view = 0; view < 2; ++view) {
    RowSum<P, 8> sum;
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.steps[i] = sums[i / 2][2 * view + i % 2];
    Floats<8> total = sum.total(args);
    add(total, bias);
    views[view] = trade_fours<4>(total);
  }
  if (!active) return;
  finish_view<P>(args, 2 * position, offset + 4 * side, views[0], views[1]);
  finish_view<P>(args, 2 * position + 1, offset + 4 * side, views[1], views[0]);
}

template <class P>
SPARSESMITH_DEVICE void tensor_gather(const ArgsOf<P>& args) {
  const Place place = place_of_block<true>(l1_of<P> / 64, groups_of(args.rows, args.tile));
  const int first = static_cast<int>(place.part) * args.tile / 2,
            last = smaller(first + args.tile / 2, args.rows / 2);
  if (blockIdx.x == 0 && threadIdx.x == 0) PairedSlices<P>::begin(args);
  const TensorSlice<P> slice(args, static_cast<int>(place.slice) * 32);
  slice.pin();
  __syncthreads();
  for (int start = first + static_cast<int>(threadIdx.x / 32) * 8 * P::runs; start < last;
       start += P::threads / 4 * P::runs) {
    int positions[P::runs];
    Words<8> lengths[P::runs][2];
    const int even = start + static_cast<int>(threadIdx.x % 32 / 8 * 2);
    const bool is_upper = threadIdx.x / 4 % 2 != 0;
#pragma unroll
    for (int run = 0; run < P::runs; ++run) {
      positions[run] = smaller(even + 8 * run + is_upper, last - 1);
#pragma unroll
      for (int p = 0; p < 2; ++p)
        lengths[run][p] =
            load_words<8>(elements<unsigned>(args.list_lengths) + 2 * smaller(even + 8 * run + p, last - 1));
    }
    typename TensorSlice<P>::Sums sums = {};
    slice.template add_plane<1>(sums, positions);
#pragma unroll
    for (int i = 0; i < 32 * P::runs; ++i) sums[i / 32][i / 4 % 8][i % 4] *= 256;
    slice.template add_plane<0>(sums, positions);
#pragma unroll
    for (int run = 0; run < P::runs; ++run) {
      int own[2][4][4];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int low = sums[run][i / 4][i % 4], high = sums[run][4 + i / 4][i % 4];
        const int got = __shfl_xor_sync(whole_warp, is_upper ? low : high, 4);
        own[0][i / 4][i % 4] = is_upper ? got : low;
        own[1][i / 4][i % 4] = is_upper ? high : got;
      }
#pragma unroll
      for (int p = 0; p < 2; ++p) {
        const int position = even + 8 * run + p;
        slice.add_cold(own[p], smaller(position, last - 1), lengths[run][p]);
        finish_position<P>(args, position, static_cast<int>(place.slice * 32 + threadIdx.x % 4 * 8),
                           position < last, own[p]);
      }
    }
  }
}

}  // namespace sparsesmith
