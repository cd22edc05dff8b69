#pragma once

#include "kernels/nnue/planning/planning.hpp"

namespace sparsesmith {

/// What the kernels of grouping.cuh are to do.
struct GroupingChoices {
  bool whole_segments = false;
  bool clears = false;  ///< Whether the counting kernel also clears the gradient. It excludes whole segments.
  int hot = 0;
  int tile = 0;
  bool sums_apart = false;
  /// Whether to list the cold rows that need writing. Where the caller keeps flags, the grouping then writes
  /// them, and the family's kernels must add up `TableSquares`.
  bool lists_rows = false;
  /// Hot entries are stored in runs. It needs `sums_apart`, and a problem with no values or determinism.
  bool places_in_runs = false;
};

/// A sort within tiles splits the table's rows among at most this many blocks, each with counters for its
/// part.
inline constexpr int most_parts = 16;
std::int64_t counter_bytes(const LayerProblem& problem, int parts);
/// The fewest parts whose counters fit in shared memory; more than `most_parts` if none do.
int fewest_parts(const LayerTarget& target);

/// Gives a config with the guesses that the families that sort within tiles share: `tile`, from `sizes`, and
/// `parts`, `order` and `staging`. A slice has so many columns.
Config with_tile_guess(Config config, const LayerTarget& target, const std::vector<int>& sizes, int columns,
                       int usual_parts);

/// Builds a backward plan around a family's own steps.
class BackwardPlan {
 public:
  /// These add the parameters `prologue` and `bias`, which are fused or apart, where the problem has the
  /// choice.
  static void add_prologue_choice(Space& space, const LayerProblem& problem);
  static void add_bias_choice(Space& space, const LayerProblem& problem);
  /// Adds the choice between clearing all rows and only those that the last batch touched, if they are known.
  static void add_cleared_choice(Space& space, const LayerProblem& problem);
  /// Adds the choice between loading a tile and copying it, where the output's gradient needs no prologue.
  static void add_staging_choice(Space& space, const LayerProblem& problem);

  /// Positions among the grouped entries are 32-bit, with room for each group's share to be rounded up.
  static bool can_group(const LayerProblem& problem);

  /// Gives the bits that a key needs for `count` values and one more, which stands for no entry.
  static int key_bits(std::int64_t count);
  static bool key_fits(std::int64_t count, int tile);

  BackwardPlan(const LayerProblem& problem, const Config& config);

  /// Gives `kernel` the prologue through which it reads the gradient of the sums.
  Kernel with_prologue(Kernel kernel) const;
  bool bias_is_fused() const { return problem_.bias && !bias_apart_; }

  /// These give the constants that a kernel needs to call `clear_piece`, and the number of pieces.
  Constants clear_constants() const;
  std::int64_t clear_pieces() const;

  void add_clearing();
  /// Zeroes the counters of `Grouping`, and the bias gradient.
  void add_reset(bool lists_rows = false);
  /// Gives the constants that a kernel needs to use `Grouping`.
  Constants add_grouping(const GroupingChoices& choices);
  void add(Step step) { plan_.steps.push_back(std::move(step)); }
  void set_tile(int tile) { plan_.numbers.emplace_back(ARGS_FIELD(LayerArgs, tile), tile); }
  void reserve(Field<Scratch> region, Extent bytes) { plan_.reserve(region, bytes); }
  Plan finish();

 private:
  void reserve_grouping(const GroupingChoices& choices, std::int64_t pieces);
  void add_bias_step();

  LayerProblem problem_;
  Stages stages_;
  bool prologue_apart_, bias_apart_, clears_touched_, measures_ = false;
  Plan plan_;
};

}  // namespace sparsesmith
