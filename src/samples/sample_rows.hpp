// From one array of a user's sample to index rows.
#pragma once

#include <vector>

#include "samples/npy.hpp"
#include "samples/sample_file.hpp"

namespace sparsesmith {

/// The array's last dimension is the row, unless `offsets` says where each row of a flat array starts.
/// `use.table_rows` is the table's size, if that is known.
IndexSample rows_of_array(const NpyArray& array, const SampleUse& use,
                          std::vector<std::int64_t> offsets = {});

/// Row i of `white` and of `black` become rows 2i and 2i + 1.
IndexRows interleaved(const IndexRows& white, const IndexRows& black);

}  // namespace sparsesmith
