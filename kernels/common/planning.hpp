// Pieces of spaces and plans that any family may use.
#pragma once

#include <string>
#include <vector>

#include "core/family.hpp"
#include "kernels/common/table_problem.hpp"

namespace sparsesmith {

template <class P>
bool is_gpu_pass(const TargetOf<P>& target, Direction direction) {
  return target.device.kind == DeviceKind::cuda && target.problem.direction == direction;
}

/// Whether the GPU has enough multiprocessors for its L2 cache that memory bounds a gather. With fewer, the
/// instructions do, and each lane should move more for each index that it reads.
inline bool is_bound_by_memory(const DeviceInfo& device) {
  return device.l2_bytes / device.processors < 900 << 10;
}

/// The powers of two from `low` to `high`; `low` alone if `high` is below it.
std::vector<int> powers_of_two(std::int64_t low, std::int64_t high);

/// The least power of two that is at least `value`.
int covering_power_of_two(std::int64_t value);

/// Gives an extent of `each` for every started `span` entries, where a row of the launch has `per_row`
/// entries on average.
Extent per_span(std::int64_t per_row, std::int64_t span, std::int64_t each = 1);

/// A kernel that takes the operation's argument struct. Its constants are `dtype`, `threads` and `more`.
Kernel make_kernel(const ProblemBase& problem, std::string name, std::string header, int threads,
                   const Constants& more = {});

/// The constants for the options of TableProblem.
Constants table_constants(const TableProblem& problem);

/// The thread counts that a CPU family tries.
std::vector<int> host_thread_counts(const DeviceInfo& device);

/// Changes a constant that the kernel has.
void set_constant(Kernel& kernel, std::string_view name, std::int64_t value);

/// The config's numbers of these names, as constants.
Constants numbers_of(const Config& config, const std::vector<std::string>& names);

Constants operator+(Constants first, const Constants& second);

/// Adds vector, lanes, columns, threads and order, for a group of lanes that covers up to `columns` columns.
/// A group has fewer than `least_lanes` lanes only where a row has too few vectors for them: narrower groups
/// use only part of each sector that they load.
void add_slice_choices(Space& space, int widest_vector, std::int64_t columns, int least_lanes = 4,
                       int most_lanes = 32);

/// The columns that one group covers, and the vectors that this leaves to each lane.
int slice_columns(const Config& config);
int slice_chunks(const Config& config);

/// Whether each lane gets from one to four vectors.
bool slice_is_sound(const Config& config);

/// A slice of about `wanted` columns, or fewer if `columns` is less.
Config slice_guess(std::string_view family, int vector, std::int64_t columns, int wanted, int lanes);

/// The constants for the choices of `add_slice_choices`.
Constants slice_constants(const Config& config);

}  // namespace sparsesmith
