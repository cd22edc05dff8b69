#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/field.hpp"
#include "core/gemm.hpp"
#include "core/numbers.hpp"

namespace sparsesmith {

/// A count that grows with the batch: `fixed`, plus `each` for every started group of `group` rows.
struct Extent {
  std::int64_t fixed = 0;
  std::int64_t each = 0;
  std::int64_t group = 1;
  std::int64_t least_groups = 0;

  std::int64_t at(std::int64_t rows) const {
    return fixed + each * std::max(least_groups, ceil_div(rows, group));
  }
};

using Constants = std::vector<std::pair<std::string, std::int64_t>>;

/// One instance of a kernel template, called as `name<P, policy<P>>(args)`. P holds the constants.
struct Kernel {
  std::string name;
  std::vector<std::string> headers;
  Constants constants;
  std::string args;    ///< The name of its argument struct.
  std::string policy;  ///< A class template over P, such as an epilogue. Without one, it is `name<P>(args)`.
  int threads = 1;
  int resident_blocks = 1;  ///< The compiler leaves registers for this many blocks on a multiprocessor.
  /// Each pair (a, b) gives P a pointer `a` to the member `b` of the argument struct.
  std::vector<std::pair<std::string, std::string>> members;

  std::string entry() const { return "sparsesmith_" + name; }
  std::string includes() const;
  /// The constants as a struct, and the kernel's entry point, under these names.
  std::string instantiation(const std::string& constants_name, const std::string& entry_name) const;
  std::string source() const { return includes() + instantiation("P", entry()); }
};

/// The bytes that a step is expected to move at its bucket's full batch, for the cost model.
struct Traffic {
  double memory = 0;   ///< To or from device memory.
  double l2 = 0;       ///< Served by the L2 cache.
  double on_chip = 0;  ///< Through L1 or shared memory, counting conflicts and shuffles as lost bytes.
  double atomic = 0;
  int registers = 32;  ///< The registers of each thread.
};

/// Which launches need a step. Without `holds`, all of them do.
struct Condition {
  bool (*holds)(const Args&) = nullptr;
  const char* words = "";  ///< They finish the sentence "It runs only ...".
};

struct Step {
  Kernel kernel;
  Extent blocks;
  std::int64_t shared_bytes = 0;
  Traffic traffic = {};
  Condition needed = {};
  /// On the CPU, runs one block.
  std::function<void(const Args&, std::int64_t block)> host = nullptr;
  bool sets_up = false;           ///< Runs once, to fill the plan's kept memory, and not in a launch.
  std::optional<RowCount> count;  ///< Read after the kernel, for the GEMMs from here on.
  std::vector<Gemm> gemms;        ///< These follow the kernel.
};

/// A part of the workspace.
struct Region {
  Field<Scratch> field;
  Extent bytes;
  /// A staging region holds a packed table or rows on their way, and the workspace limit does not count it.
  bool is_staging = false;
};

struct Plan {
  static constexpr std::int64_t region_alignment = 128;

  std::vector<Step> steps;
  std::vector<Region> scratch;  ///< They lie in the order of their fields.
  /// Parameters that the kernels read from their arguments, so that configs can share compiled kernels.
  std::vector<std::pair<Field<int>, int>> numbers;
  /// If the steps pass data through the saved state, this is its size. It is taken from the workspace when
  /// the caller saves nothing.
  Extent borrowed_state;
  /// The size of memory that outlives a launch, such as a table in this plan's own layout. `Args::saved`
  /// holds it.
  std::int64_t kept_bytes = 0;

  /// Sets the size of one region.
  Region& reserve(Field<Scratch> field, Extent bytes);
  void reserve_staging(Field<Scratch> field, Extent bytes) { reserve(field, bytes).is_staging = true; }

  /// Whether a launch may wait for the device, which rules out capturing it in a graph.
  bool waits() const;

  std::int64_t workspace_bytes(std::int64_t rows, bool has_saved) const;

  /// Sets the numbers, and points the scratch regions of `args`, whose rows are set, into `workspace`. A
  /// fixture leaves a `gap` of so many bytes before each region and before any borrowed state, for guard
  /// words.
  void bind(Args& args, void* workspace, std::int64_t gap = 0) const;
};

}  // namespace sparsesmith
