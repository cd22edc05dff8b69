// A block sums one slice of a piece's folds. The piece's entries belong to few bags, whose gradients stay in
// L1, so the hot rows cost the rest of the sort, and L2, a fraction of what they would.
#pragma once

#include "kernels/embedding/count.cuh"
#include "kernels/embedding/pool.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void sum_folds(const Args& args) {
  constexpr unsigned groups = P::threads / P::lanes;
  const SliceOfLane<P> slice;
  const FoldsOfPiece<P> folds{args, slice.group / groups};
  const unsigned count = folds.piece * P::piece < static_cast<unsigned>(args.entries) ? folds.count() : 0;
  for (unsigned at = slice.group % groups; __any_sync(whole_warp, at < count); at += groups) {
    const Fold fold = at < count ? folds.at(at) : Fold{};
    const Bag range{fold.begin, fold.begin + fold.length};
    const bool places_it = fold.length > 0 && slice.first_column == 0;
    RunOfRow<P> run;
    if (places_it) run.read(args, fold.row);
    const auto term_at = [&](unsigned position) {
      if (position >= range.end) return Term{no_row, 0};
      const unsigned entry = load_once(folds.list() + position), bag = bag_of<P>(args, entry);
      return Term{bag, scale_of_entry<P>(args, entry, bag)};
    };
    Floats<P::vector> sums[P::chunks] = {};
    add_rows<P>(args, slice, range, term_at, sums);
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      if (fold.length > 0 && slice.has(c))
        *reinterpret_cast<Floats<P::vector>*>(fold_sum<P>(args, folds.number(at)) + slice.offset(c)) =
            sums[c];
    }
    if (places_it) run.put(args, fold.rank, folded | folds.number(at), 1);
  }
  clear_untouched<P>(args);
}

}  // namespace sparsesmith
