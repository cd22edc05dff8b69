#include "workload/sample.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/problem.hpp"
#include "workload/bytes.hpp"
#include "workload/npy.hpp"
#include "workload/npz.hpp"

namespace sparsesmith {
namespace {

IndexSample matrix_rows(std::string_view npy) {
  const NpyArray array(npy);
  require(array.shape().size() == 2, "the array has {} dimension(s); it must have 2, [rows, max_active]",
          array.shape().size());
  const std::int64_t rows = array.shape()[0], columns = array.shape()[1];
  require(rows > 0 && columns > 0, "the array is empty: its shape is ({}, {})", rows, columns);
  require(rows <= most_sample_rows && columns <= largest_max_active,
          "the array's shape is ({}, {}); the limits are ({}, {})", rows, columns, most_sample_rows,
          largest_max_active);
  IndexSample sample;
  sample.max_active = columns;
  std::vector<std::int32_t> row;
  for (std::int64_t r = 0; r < rows; ++r) {
    row.clear();
    for (std::int64_t k = 0, index = 0; k < columns && (index = array.at(r, k)) >= 0; ++k) {
      require(index < largest_inputs, "index {} in row {} is out of range for any table", index, r);
      row.push_back(static_cast<std::int32_t>(index));
    }
    sample.rows.add_row(row);
  }
  return sample;
}

IndexSample archive_rows(const NpzArchive& archive) {
  const auto member = [&](const std::string& name) {
    return naming(text("array '{}'", name), [&] { return matrix_rows(archive.read(name)); });
  };
  if (archive.has("indices")) return member("indices");
  require(archive.has("white") && archive.has("black"),
          "the .npz needs an array 'indices', or 'white' and 'black'; it has: {}",
          excerpt(join(archive.names(), ", ")));
  const IndexSample white = member("white"), black = member("black");
  require(white.rows.rows() == black.rows.rows() && white.max_active == black.max_active,
          "'white' has shape ({}, {}) but 'black' has ({}, {})", white.rows.rows(), white.max_active,
          black.rows.rows(), black.max_active);
  IndexSample both;
  both.max_active = white.max_active;
  for (std::int64_t r = 0; r < white.rows.rows(); ++r) {
    both.rows.add_row(white.rows.row(r));
    both.rows.add_row(black.rows.row(r));
  }
  return both;
}

std::int64_t table_size(std::string_view npy) {
  const NpyArray array(npy);
  require(std::ranges::all_of(array.shape(), [](std::int64_t size) { return size == 1; }),
          "it must be one number");
  require(array.item(0) >= 1 && array.item(0) <= largest_inputs, "it is {}; it must be from 1 to {}",
          array.item(0), largest_inputs);
  return array.item(0);
}

}  // namespace

IndexSample parse_sample(std::string_view bytes) {
  IndexSample sample;
  if (looks_like_npz(bytes)) {
    const NpzArchive archive(bytes);
    sample = archive_rows(archive);
    if (archive.has("num_inputs")) {
      sample.inputs = naming("array 'num_inputs'", [&] { return table_size(archive.read("num_inputs")); });
      require_rows_fit(sample.rows, *sample.inputs, sample.max_active);
    }
  } else {
    require(!bytes.starts_with('\x80'),
            "it is pickled, and pickles are never loaded; save it with numpy.save");
    require(looks_like_npy(bytes), "it is neither a .npy nor a .npz file; save the indices with numpy.save");
    sample = matrix_rows(bytes);
  }
  require(!sample.rows.entries().empty(),
          "every row starts with a negative index, so there is nothing to tune on");
  return sample;
}

IndexSample read_sample(const std::string& path) {
  return naming(text("sample {}", path), [&] { return parse_sample(MappedFile(path).bytes()); });
}

void require_rows_fit(const IndexRows& rows, std::int64_t inputs, std::int64_t max_active) {
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    require(std::ssize(rows.row(r)) <= max_active, "a row of the sample has {} indices, but max_active is {}",
            rows.row(r).size(), max_active);
    for (const std::int32_t index : rows.row(r)) {
      require(index >= 0 && index < inputs, "index {} in the sample is out of range: the table has {} rows",
              index, inputs);
    }
  }
}

std::string pack_rows(const IndexRows& rows) {
  std::string words;
  const auto append = [&](std::size_t word) {
    for (int shift = 0; shift < 32; shift += 8) words.push_back(static_cast<char>(word >> shift));
  };
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    append(rows.row(r).size());
    for (const std::int32_t index : rows.row(r)) append(static_cast<std::size_t>(index));
  }
  return deflate_to_zlib(words);
}

IndexRows unpack_rows(std::string_view packed) {
  const std::string words = inflate_up_to(packed, Wrapping::zlib, largest_array_bytes);
  IndexRows rows;
  std::vector<std::int32_t> row;
  for (std::uint64_t at = 0; at < words.size(); at += 4 + 4 * row.size()) {
    const std::string_view indices = bytes_at(words, at + 4, 4 * little_endian_at(words, at, 4));
    row.resize(indices.size() / 4);
    for (std::size_t k = 0; k < row.size(); ++k)
      row[k] = static_cast<std::int32_t>(little_endian_at(indices, 4 * k, 4));
    rows.add_row(row);
  }
  return rows;
}

}  // namespace sparsesmith
