#include "samples/sample_file.hpp"

#include <algorithm>
#include <future>

#include "core/error.hpp"
#include "samples/npz.hpp"
#include "samples/sample_rows.hpp"
#include "workload/bytes.hpp"
#include "workload/sample.hpp"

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
          "it is neither a .npy nor a .npz file, nor chess positions for an NNUE layer; save the indices "
          "with numpy.save");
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

IndexRows read_records(const std::string& path, const RecordType& type) {
  return naming(text("sample {}", path), [&] {
    const MappedFile file(path);
    const std::string remedy =
        text("save the records with numpy.save, as uint8 of shape (records, {})", type.bytes);
    require(looks_like_npy(file.bytes()) && NpyHeader(file.bytes()).item_bytes == 1,
            "it is no .npy of bytes; {}", remedy);
    const NpyArray array(file.bytes());
    require(array.size() > 0 && array.shape().size() == 2 && std::cmp_equal(array.shape()[1], type.bytes),
            "it is empty, or has another shape; {}", remedy);
    std::vector<std::uint8_t> all(static_cast<std::size_t>(array.size()));
    for (std::int64_t i = 0; i < array.size(); ++i) all.data()[i] = static_cast<std::uint8_t>(array.at(i));
    return type.rows_of(all);
  });
}

}  // namespace sparsesmith
