// Pieces of spaces and plans that the GPU families share.
#pragma once

#include <string>
#include <vector>

#include "core/family.hpp"
#include "kernels/common/ends.hpp"
#include "kernels/common/traffic.hpp"

namespace sparsesmith {

inline bool is_gpu_pass(const Target& target, Direction direction) {
  return target.device.kind == DeviceKind::cuda && target.problem.direction == direction;
}

/// The powers of two from `low` to `high`; `low` alone if `high` is below it.
std::vector<int> powers_of_two(std::int64_t low, std::int64_t high);

/// The least power of two that is at least `value`.
int covering_power_of_two(std::int64_t value);

/// A kernel whose constants are the problem's shape, `threads` and `more`.
Kernel make_kernel(const Problem& problem, std::string name, std::string header, int threads,
                   Constants more = {});

/// Adapts `kernel` to an operation with one of its `ends`.
Kernel with_end(Kernel kernel, const Ends& ends, const std::string& end);

/// The config's numbers of these names, as constants.
Constants numbers_of(const Config& config, const std::vector<std::string>& names);

Constants operator+(Constants first, const Constants& second);

/// A kernel that calls `for_each_vector`.
Step elementwise_step(const Problem& problem, std::string name, std::string header);

/// Adds vector, lanes, columns, threads and order, for a group of lanes that covers up to `columns` columns.
void add_slice_choices(Space& space, const Problem& problem, std::int64_t columns, int most_lanes = 32);

/// The columns that one group covers, and the vectors that this leaves to each lane.
int slice_columns(const Config& config);
int slice_chunks(const Config& config);

/// Whether each lane gets from one to four vectors.
bool slice_is_sound(const Config& config);

/// A slice of about `wanted` columns, or fewer if `columns` is less, in the widest vectors.
Config slice_guess(std::string family, const Problem& problem, std::int64_t columns, int wanted, int lanes);

/// The constants for the choices of `add_slice_choices`.
Constants slice_constants(const Config& config);

/// Adds in_flight, rows and occupancy, and a restriction that covers the slice's choices too.
void add_gather_choices(Space& space, int vectors_per_chunk);

/// A kernel that calls `gather_row`, from the choices of the two functions above.
Kernel gather_kernel(const Target& target, const Config& config, std::string name, std::string header,
                     const Constants& more);

/// Adds activation (fused or apart) and views (together or apart) where the operation has the choice.
void add_epilogue_choices(Space& space, const Problem& problem);

/// Wraps a gather, whose blocks are counted in items, with the operation's epilogue.
Plan forward_plan(const Problem& problem, const Config& config, const Step& gather);

/// Builds a backward plan around a family's own steps.
class BackwardPlan {
 public:
  /// Adds prologue (fused or apart) and bias (fused or apart) where the problem has the choice.
  static void add_choices(Space& space, const Problem& problem);

  BackwardPlan(const Problem& problem, const Config& config);

  /// Adapts `kernel` to read the gradient of the sums.
  Kernel reading_gradient(Kernel kernel) const;
  bool bias_is_fused() const { return problem_.bias && !bias_apart_; }

  /// What a kernel needs to call `clear_piece`, and how many pieces there are.
  Constants clear_constants() const;
  std::int64_t clear_pieces() const;

  void add_clearing();
  void add(Step step) { plan_.steps.push_back(std::move(step)); }
  void add_scratch(Extent bytes) { plan_.scratch.push_back(bytes); }
  /// A region of 4 bytes for each index slot, laid out as `Entries` needs.
  void add_entry_scratch(bool used = true);
  Plan finish();

 private:
  Problem problem_;
  Ends ends_;
  bool prologue_apart_, bias_apart_;
  Plan plan_;
};

}  // namespace sparsesmith
