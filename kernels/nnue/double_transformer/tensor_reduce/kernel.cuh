// A transformer's backward pass on a gradient in bfloat16. The hot rows' sums are a product of two matrices:
// how often each index row names each hot row, and the index rows' gradients. The cold rows are
// paired_reduce's.
#pragma once

#include "kernels/nnue/double_transformer/paired_reduce/kernel.cuh"

namespace sparsesmith {

/// The rounded gradients have the columns of the hot rows' sums.
template <class P>
SPARSESMITH_DEVICE unsigned short* narrow_row(const ArgsOf<P>& args, unsigned row) {
  return elements<unsigned short>(args.staged) + 1ULL * row * (Grouping<P>::sums_pitch / 4);
}

SPARSESMITH_DEVICE void write_narrow(unsigned short* to, const Floats<4>& values) {
  Words<8> words{};
#pragma unroll
  for (int i = 0; i < 4; ++i)
    words.at[i / 2] |= unsigned{element::narrow(element::bfloat16, values.at[i])} << i % 2 * 16;
  write_words<8>(to, words);
}

/// A warp writes one index row of both matrices. After the hot rows' counts comes a 1, which sums the bias.
template <class P, class Prologue>
SPARSESMITH_DEVICE void write_operands(const ArgsOf<P>& args) {
  constexpr int half = l1_of<P> / 2, counted = P::dense_hot + 8;
  const int row = static_cast<int>((blockIdx.x * P::threads + threadIdx.x) / 32),
            lane = static_cast<int>(threadIdx.x % 32);
  if (row >= args.rows) return;
  auto* counts = static_cast<unsigned*>(shared_memory()) + threadIdx.x / 32 * counted;
  for (int i = lane; i < counted; i += 32) counts[i] = i == P::dense_hot;
  __syncwarp();
  RowCursor<P, 32> cursor;
  for (cursor.start(args, row); cursor.advance(args);) {
    const unsigned hot_id = cursor.holds_entry() ? HotRows(args).id_of(cursor.feature) : not_hot;
    if (hot_id != not_hot) atomicAdd(counts + hot_id, 1U);
  }
  __syncwarp();
  for (int i = 4 * lane; i < counted; i += 128) {
    const Words<16> own = read_words<16>(counts + i);
    Floats<4> values;
#pragma unroll
    for (int j = 0; j < 4; ++j) values.at[j] = static_cast<float>(own.at[j]);
    write_narrow(elements<unsigned short>(args.hot_list) + 1LL * row * counted + i, values);
  }

  unsigned short* narrow = narrow_row<P>(args, row);
  const unsigned tagged = row | (Prologue::tag(args, row) & swapped_row);
  const bool regular = Grouping<P>{args}.irregular() == 0;
#pragma unroll 2
  for (int offset = 4 * lane; offset < half; offset += 128) {
    Prologue::template down_pairs<4>(args, regular, offset, [&](auto, auto read, auto add_term) {
      Halves<4> own{};
      add_term(own, read(tagged, true));
      write_narrow(narrow + offset, own.low);
      write_narrow(narrow + half + offset, own.high);
    });
  }
  for (int column = 2 * half + 4 * lane; column < Grouping<P>::sums_pitch / 4; column += 128)
    write_narrow(narrow + column,
                 column < P::width ? Prologue::template read_psqt<4>(args, row, column) : Floats<4>{});
}

template <class P>
struct NarrowPrologue : TransformerPrologue<P> {
  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_pairs(const ArgsOf<P>& args, bool, int offset, Use use) {
    using Term = Pack<Words<8>, 2>;
    const auto read = [&](unsigned tagged_row, bool wanted) {
      const unsigned short* low = narrow_row<P>(args, tagged_row & ~swapped_row) + offset;
      return wanted ? Term{{load_words<8>(low), load_words<8>(low + l1_of<P> / 2)}} : Term{};
    };
    use(Constant<8>{}, read, [](Halves<V>& sum, const Term& term) {
      add(sum.low, widen<element::bfloat16, V>(term.at[0]));
      add(sum.high, widen<element::bfloat16, V>(term.at[1]));
    });
  }
};

}  // namespace sparsesmith
