// The entries, sorted by table row, are cut into shares of P::share, and a group of P::lanes lanes walks
// each. A segment that lies within one share is summed in registers and applied at once, so its gradient
// never reaches memory. Shares are equal, so a hot row holds up no one.
//
// A segment that a cut splits leaves partial sums: a tail in the share where it begins, and a head in each
// later one. `fold_heads` adds up runs of P::fold heads, and `finish_segments` adds the rest and applies
// them. There are no atomics on floats, so every run gives the same bits.
#pragma once

#include "kernels/embedding/embedding_collection/sorted_update/preparing.cuh"
#include "kernels/embedding/embedding_collection/sorted_update/row_update.cuh"

namespace sparsesmith {

template <class P>
struct Shares {
  const CollectionArgs& args;

  /// Gives the table row of a sorted entry, or `no_row` for a position before the first or after the last.
  SPARSESMITH_DEVICE SortPair pair_at(unsigned position) const {
    return position < static_cast<unsigned>(args.entries) ? elements<SortPair>(args.sorted_pairs)[position]
                                                          : SortPair{no_row, 0};
  }
  SPARSESMITH_DEVICE unsigned first_key(unsigned share) const { return pair_at(share * P::share).key; }
  SPARSESMITH_DEVICE unsigned key_before(unsigned share) const { return pair_at(share * P::share - 1).key; }

  SPARSESMITH_DEVICE float* head(unsigned share) const {
    return elements<float>(args.split_sums) + 2ULL * share * P::widest;
  }
  SPARSESMITH_DEVICE float* tail(unsigned share) const { return head(share) + P::widest; }
  SPARSESMITH_DEVICE float* folded(unsigned run) const {
    return elements<float>(args.folded_sums) + 1ULL * run * P::widest;
  }

  /// The list of a pair that has a row.
  SPARSESMITH_DEVICE unsigned list_of(const SortPair& pair) const {
    if constexpr (sorts_bags<P>) return pair.payload;
    if constexpr (P::has_values) return elements<unsigned>(args.entry_rows)[pair.payload];
    return lists_of<P>(args).owner_of(pair.payload);
  }
  SPARSESMITH_DEVICE TargetRow target_of(const SortPair& pair) const {
    return {lists_of<P>(args).feature_of(list_of(pair)), pair.key};
  }

  /// The first share after `share` that does not begin with `key`.
  SPARSESMITH_DEVICE unsigned end_of_heads(unsigned share, unsigned key) const {
    unsigned step = 1;
    for (; first_key(share + step) == key; step *= 2) share += step;
    for (step /= 2; step > 0; step /= 2) share += first_key(share + step) == key ? step : 0;
    return share + 1;
  }
};

/// What follows an entry's addition. All but the first end a sum.
enum Sequel : unsigned { more_terms, apply_sum, store_head, store_tail };

struct alignas(16) Term {
  const char* gradient;
  float scale;
  unsigned width : 30, sequel : 2;
};

/// The block works out its entries, a thread for each, and keeps them in shared memory for the groups' walks.
template <class P>
struct StagedTerms {
  /// A spare slot after each share keeps the groups of one warp on different banks.
  static constexpr unsigned groups = P::threads / P::lanes, pitch = P::share + 1;

  Term* terms = static_cast<Term*>(shared_memory());
  TargetRow* targets = reinterpret_cast<TargetRow*>(terms + groups * pitch);

  SPARSESMITH_DEVICE void fill(const CollectionArgs& args) const {
    const Shares<P> shares{args};
    const Lists lists = lists_of<P>(args);
#pragma unroll 2
    for (unsigned i = threadIdx.x; i < groups * P::share; i += P::threads) {
      const unsigned position = blockIdx.x * (groups * P::share) + i, slot = i + i / P::share;
      const SortPair pair = shares.pair_at(position);
      const bool goes_on = shares.pair_at(position + 1).key == pair.key;
      const bool began_earlier = shares.key_before(position / P::share) == pair.key;
      Term term{};
      if (pair.key != no_row) {
        const unsigned list = shares.list_of(pair), feature = lists.feature_of(list);
        term.gradient = output_gradient(lists, list, pair.payload, P::out_type);
        term.scale =
            gradient_scale(args, feature) * (P::has_values ? elements<float>(args.values)[pair.payload] : 1);
        if constexpr (P::pooling == mean_pooling) term.scale *= lists.at(list).mean_factor();
        term.width = feature_at(args, feature).width;
        const bool ends = !goes_on || (i + 1) % P::share == 0;
        term.sequel = !ends ? more_terms : began_earlier ? store_head : goes_on ? store_tail : apply_sum;
        targets[slot] = {feature, pair.key};
      }
      terms[slot] = term;
    }
    __syncthreads();
  }
};

template <class P>
SPARSESMITH_DEVICE StepScalars scalars_of_step(const CollectionArgs& args) {
  return is_optimizer(static_cast<RowRule>(P::rule)) ? *elements<StepScalars>(args.step_scalars)
                                                     : StepScalars{};
}

template <class P>
SPARSESMITH_DEVICE void store_sums(float* row, const Sweep<P>& sweep, unsigned width, const Sums<P>& sums) {
#pragma unroll
  for (int c = 0; c < P::chunks; ++c) {
    if (sweep.column(c) < width) *reinterpret_cast<Floats<P::vector>*>(row + sweep.column(c)) = sums.at[c];
  }
}

template <class P>
SPARSESMITH_DEVICE void update_shares(const ArgsOf<P>& args) {
  constexpr unsigned groups = StagedTerms<P>::groups;
  const Shares<P> shares{args};
  if (blockIdx.x * (groups * P::share) >= static_cast<unsigned>(args.entries)) return;
  const StagedTerms<P> staged;
  staged.fill(args);
  const StepScalars scalars = scalars_of_step<P>(args);
  const unsigned group = threadIdx.x / P::lanes, share = blockIdx.x * groups + group,
                 first = group * staged.pitch;
  Sweep<P>::for_each([&](const Sweep<P>& sweep) {
    unsigned widest = 0;
    Sums<P> sums{};
#pragma unroll 1
    for (unsigned slot = first; slot < first + P::share; slot += P::in_flight) {
      Sums<P> held[P::in_flight];
      RowUpdate<P> rows[P::in_flight];
#pragma unroll
      for (int u = 0; u < P::in_flight; ++u) {
        const Term term = staged.terms[slot + u];
#pragma unroll
        for (int c = 0; c < P::chunks; ++c)
          held[u].at[c] = load_if<P::out_type, P::vector, P::rereads>(
              sweep.column(c) < term.width, term.gradient + sweep.column(c) * element::bytes(P::out_type));
        rows[u].load(args, sweep, staged.targets[slot + u], term.sequel == apply_sum ? term.width : 0);
      }
#pragma unroll
      for (int u = 0; u < P::in_flight; ++u) {
        const Term term = staged.terms[slot + u];
#pragma unroll
        for (int c = 0; c < P::chunks; ++c) add_scaled(sums.at[c], held[u].at[c], term.scale);
        rows[u].apply(args, sweep, scalars, staged.targets[slot + u],
                      term.sequel == apply_sum ? term.width : 0, sums);
        if (term.sequel == more_terms) continue;
        if (term.sequel != apply_sum)
          store_sums<P>(term.sequel == store_head ? shares.head(share) : shares.tail(share), sweep,
                        term.width, sums);
        widest = larger<unsigned>(widest, term.width);
        sums = {};
      }
    }
    return widest;
  });
}

/// Adds `row(i)` for each i in [begin, end), in that order.
template <class P, class Row>
SPARSESMITH_DEVICE void add_partial_sums(Sums<P>& sums, const Sweep<P>& sweep, unsigned width, unsigned begin,
                                         unsigned end, Row row) {
  constexpr int in_flight = 8 / P::chunks;
#pragma unroll 1
  for (unsigned i = begin; i < end; i += in_flight) {
    Sums<P> held[in_flight];
#pragma unroll
    for (int u = 0; u < in_flight; ++u) {
#pragma unroll
      for (int c = 0; c < P::chunks; ++c)
        held[u].at[c] = load_if<element::float32, P::vector>(i + u < end && sweep.column(c) < width,
                                                             row(i + u) + sweep.column(c));
    }
#pragma unroll
    for (int u = 0; u < in_flight; ++u) {
#pragma unroll
      for (int c = 0; c < P::chunks; ++c) add(sums.at[c], held[u].at[c]);
    }
  }
}

/// A group takes one run of shares, and adds up their heads if all are of one segment.
template <class P>
SPARSESMITH_DEVICE void fold_heads(const ArgsOf<P>& args) {
  const Shares<P> shares{args};
  const unsigned run = blockIdx.x * (P::threads / P::lanes) + threadIdx.x / P::lanes, first = run * P::fold;
  const SortPair last = shares.pair_at((first + P::fold - 1) * P::share);
  if (last.key == no_row || shares.key_before(first) != last.key) return;
  const unsigned width = feature_at(args, shares.target_of(last).feature).width;
  for (Sweep<P> sweep{0, false}; sweep.first_column < width; sweep.first_column += Sweep<P>::columns) {
    Sums<P> sums{};
    add_partial_sums(sums, sweep, width, first, first + P::fold, [&](unsigned i) { return shares.head(i); });
    store_sums<P>(shares.folded(run), sweep, width, sums);
  }
}

/// A group takes one share, and applies the split segment that begins there, if any does.
template <class P>
SPARSESMITH_DEVICE void finish_segments(const ArgsOf<P>& args) {
  const Shares<P> shares{args};
  const unsigned share = blockIdx.x * (P::threads / P::lanes) + threadIdx.x / P::lanes;
  const SortPair last = shares.pair_at((share + 1) * P::share - 1);
  const unsigned before = shares.key_before(share), after = shares.first_key(share + 1);
  const bool owns = last.key != no_row && after == last.key && before != last.key;
  if (!__any_sync(whole_warp, owns)) return;
  const TargetRow target = owns ? shares.target_of(last) : TargetRow{};
  const unsigned width = owns ? feature_at(args, target.feature).width : 0;
  const unsigned begin = share + 1, end = owns ? shares.end_of_heads(begin, last.key) : begin;
  const unsigned first_run = (begin + P::fold - 1) / P::fold, end_run = larger(first_run, end / P::fold);
  const StepScalars scalars = scalars_of_step<P>(args);
  const auto head = [&](unsigned i) { return shares.head(i); };
  Sweep<P>::for_each([&](const Sweep<P>& sweep) {
    RowUpdate<P> row;
    row.load(args, sweep, target, width);
    Sums<P> sums;
#pragma unroll
    for (int c = 0; c < P::chunks; ++c)
      sums.at[c] =
          load_if<element::float32, P::vector>(sweep.column(c) < width, shares.tail(share) + sweep.column(c));
    add_partial_sums(sums, sweep, width, begin, smaller(first_run * P::fold, end), head);
    add_partial_sums(sums, sweep, width, first_run, end_run, [&](unsigned i) { return shares.folded(i); });
    add_partial_sums(sums, sweep, width, end_run * P::fold, end, head);
    row.apply(args, sweep, scalars, target, width, sums);
    return width;
  });
}

}  // namespace sparsesmith
