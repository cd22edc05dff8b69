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

/// Whether backward may add into the gradients with atomics, which are float32's and have no order.
inline bool may_add_atomically(const Problem& problem) {
  return !problem.deterministic && problem.dtype == DataType::float32;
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

/// Changes a constant that the kernel has.
void set_constant(Kernel& kernel, std::string_view name, std::int64_t value);

/// The config's numbers of these names, as constants.
Constants numbers_of(const Config& config, const std::vector<std::string>& names);

Constants operator+(Constants first, const Constants& second);

/// A kernel that calls `for_each_vector`.
Step elementwise_step(const Problem& problem, std::string name, std::string header);

/// Adds vector, lanes, columns, threads and order, for a group of lanes that covers up to `columns` columns.
void add_slice_choices(Space& space, int widest_vector, std::int64_t columns, int most_lanes = 32);

/// The columns that one group covers, and the vectors that this leaves to each lane.
int slice_columns(const Config& config);
int slice_chunks(const Config& config);

/// Whether each lane gets from one to four vectors.
bool slice_is_sound(const Config& config);

/// A slice of about `wanted` columns, or fewer if `columns` is less.
Config slice_guess(std::string family, int vector, std::int64_t columns, int wanted, int lanes);

/// The constants for the choices of `add_slice_choices`.
Constants slice_constants(const Config& config);

/// The sizes, up to the batch, for a block's part of the rows. They lie close together where whole shared
/// memories are reached (64, 99, 163 and 227 KB at 32 columns), since the number of parts decides how evenly
/// the blocks fill the last wave.
std::vector<int> tile_sizes(const Problem& problem);

/// The size whose waves of `slices` blocks for each tile take least, where a block costs its rows and
/// `overhead` rows more.
int best_tile(const Target& target, const std::vector<int>& sizes, std::int64_t slices, int overhead);

/// The steps of hot_rows.cuh but the first, for counters that start at zero.
void add_hot_row_steps(Plan& plan, const Problem& problem, int hot, int sample_rows);

/// The counts from `sizes` that are worth having for this table.
std::vector<int> hot_counts(const Problem& problem, std::vector<int> sizes);

}  // namespace sparsesmith
