// Writers of NumPy's formats, for feeding the readers.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace sparsesmith {

/// `values` are in memory order. `type` is as in the header, such as "<i4"; `shape` is as "(2, 3)".
std::string npy_bytes(const std::vector<std::int64_t>& values, const std::string& shape,
                      const std::string& type = "<i4", bool fortran_order = false, int version = 1);

std::string npz_bytes(const std::vector<std::pair<std::string, std::string>>& members, bool compressed,
                      bool zip64 = false);

std::string gzip_bytes(const std::string& plain);

}  // namespace sparsesmith
