#include "workload/sample.hpp"

#include <algorithm>
#include <future>

#include "core/error.hpp"
#include "workload/bytes.hpp"
#include "workload/npy.hpp"
#include "workload/npz.hpp"
#include "workload/sample_rows.hpp"

namespace sparsesmith {
namespace {

constexpr const char* advice_for_tensors = "save the indices with numpy.save(path, tensor.cpu().numpy())";

template <class Read>
auto read_member(const NpzArchive& archive, const std::string& name, Read read) {
  return naming(text("array '{}'", excerpt(name)), [&] { return read(archive.read(name)); });
}

std::vector<std::int64_t> integers_of(std::string_view npy) {
  const NpyArray array(npy);
  require(array.shape().size() == 1 && array.size() > 0 && array.size() <= most_sample_rows,
          "it must have 1 dimension, and from 1 to {} elements", most_sample_rows);
  std::vector<std::int64_t> integers(static_cast<std::size_t>(array.size()));
  for (std::int64_t i = 0; i < array.size(); ++i) integers.data()[i] = array.item(i);
  return integers;
}

/// Gives the bags' offsets, or none if the archive has neither `offsets` nor `lengths`.
std::vector<std::int64_t> offsets_in(const NpzArchive& archive, std::int64_t indices) {
  if (archive.has("offsets")) return read_member(archive, "offsets", integers_of);
  if (!archive.has("lengths")) return {};
  std::vector<std::int64_t> offsets{0};
  for (const std::int64_t length : read_member(archive, "lengths", integers_of))
    offsets.push_back(offsets.back() + std::clamp<std::int64_t>(length, -1, indices + 1));
  require(offsets.back() == indices, "'lengths' does not add up to the {} indices", indices);
  return offsets;
}

IndexSample member_rows(const NpzArchive& archive, const std::string& name, const SampleUse& use) {
  return read_member(archive, name, [&](std::string_view npy) {
    const NpyArray array(npy);
    return rows_of_array(
        array, use,
        array.shape().size() == 1 ? offsets_in(archive, array.size()) : std::vector<std::int64_t>());
  });
}

IndexSample both_views(const NpzArchive& archive, const std::string& suffix, const SampleUse& use) {
  auto reading_black = std::async([&] { return member_rows(archive, "black" + suffix, use); });
  IndexSample white = member_rows(archive, "white" + suffix, use);
  const IndexSample black = reading_black.get();
  require(white.rows.rows() == black.rows.rows() && white.max_active == black.max_active,
          "'white{0}' has shape ({1}, {2}) but 'black{0}' has ({3}, {4})", suffix, white.rows.rows(),
          white.max_active, black.rows.rows(), black.max_active);
  white.rows = interleaved(white.rows, black.rows);
  if (white.remarks.empty()) white.remarks = black.remarks;
  return white;
}

IndexSample archive_rows(const NpzArchive& archive, const SampleUse& use) {
  if (archive.has("indices")) return member_rows(archive, "indices", use);
  for (const std::string suffix : {"", "_indices"}) {
    if (archive.has("white" + suffix) && archive.has("black" + suffix))
      return both_views(archive, suffix, use);
  }
  std::vector<std::string> names = archive.names();
  require(std::ranges::none_of(names, [](const std::string& name) { return name.ends_with("data.pkl"); }),
          "it was written by torch.save, whose pickles are never loaded; {}", advice_for_tensors);
  for (const char* known : {"num_inputs", "offsets", "lengths"}) std::erase(names, known);
  require(names.size() == 1,
          "it is not clear which array holds the indices. Name it 'indices', or name two views 'white' and "
          "'black'; the .npz has: {}",
          excerpt(join(archive.names(), ", ")));
  return member_rows(archive, names.front(), use);
}

std::int64_t table_size(std::string_view npy) {
  const NpyArray array(npy);
  require(std::ranges::all_of(array.shape(), [](std::int64_t size) { return size == 1; }),
          "it must be one number");
  require(array.item(0) >= 1 && array.item(0) <= largest_table_rows, "it is {}; it must be from 1 to {}",
          array.item(0), largest_table_rows);
  return array.item(0);
}

}  // namespace

IndexSample parse_sample(std::string_view bytes, const SampleUse& use) {
  const std::optional<NpzArchive> archive =
      looks_like_npz(bytes) ? std::optional(NpzArchive(bytes)) : std::nullopt;
  require(!bytes.starts_with('\x80'),
          "it is pickled, as by pickle or torch.save, and pickles are never loaded; {}", advice_for_tensors);
  require(archive || looks_like_npy(bytes),
          "it is neither a .npy nor a .npz file; save the indices with numpy.save");
  std::optional<std::int64_t> own_inputs;
  if (archive && archive->has("num_inputs")) own_inputs = read_member(*archive, "num_inputs", table_size);
  SampleUse informed = use;
  informed.table_rows = use.table_rows ? use.table_rows : own_inputs ? own_inputs : use.usual_table_rows;

  IndexSample sample = archive ? archive_rows(*archive, informed) : rows_of_array(NpyArray(bytes), informed);
  sample.inputs = own_inputs;
  if (own_inputs) require_rows_fit(sample.rows, *own_inputs, sample.max_active);
  require(!sample.rows.entries().empty(), "every row starts with padding, so there is nothing to tune on");
  return sample;
}

IndexSample read_sample(const std::string& path, const SampleUse& use) {
  return naming(text("sample {}", path), [&] { return parse_sample(MappedFile(path).bytes(), use); });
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

bool is_degenerate(const IndexRows& rows) {
  constexpr std::int64_t fewest_rows = 16;
  std::vector<std::span<const std::int32_t>> different;
  for (std::int64_t r = 0; r < rows.rows() && different.size() <= 2; ++r) {
    if (std::ranges::none_of(different, [&](auto known) { return std::ranges::equal(known, rows.row(r)); }))
      different.push_back(rows.row(r));
  }
  return different.size() <= 2 && rows.rows() >= fewest_rows;
}

IndexRows within_sample_limit(const IndexRows& rows) {
  constexpr std::size_t most_words = 1 << 22;
  std::size_t count = 0;
  while (std::cmp_less(count, rows.rows()) && (count % 2 != 0 || rows.starts()[count] + count < most_words))
    ++count;
  return rows.cut(0, static_cast<std::int64_t>(count));
}

std::string words_of_rows(const IndexRows& rows) {
  std::string words;
  words.reserve(4 * (rows.entries().size() + rows.starts().size()));
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    const std::span<const std::int32_t> row = rows.row(r);
    const auto length = static_cast<std::uint32_t>(row.size());
    words.append(reinterpret_cast<const char*>(&length), sizeof length);
    words.append(reinterpret_cast<const char*>(row.data()), row.size_bytes());
  }
  return words;
}

IndexRows rows_of_words(std::string_view words) {
  IndexRows rows;
  std::vector<std::int32_t> row;
  for (std::uint64_t at = 0; at < words.size(); at += 4 + 4 * row.size()) {
    const std::string_view indices = bytes_at(words, at + 4, 4 * little_endian_at(words, at, 4));
    row.resize(indices.size() / 4);
    indices.copy(reinterpret_cast<char*>(row.data()), indices.size());
    rows.add_row(row);
  }
  return rows;
}

std::string pack_rows(const IndexRows& rows) {
  return deflate_to_zlib(words_of_rows(rows));
}

IndexRows unpack_rows(std::string_view packed) {
  return rows_of_words(inflate_up_to(packed, Wrapping::zlib, largest_array_bytes));
}

}  // namespace sparsesmith
