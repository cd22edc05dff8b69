#include "samples/npz.hpp"

#include <zip.h>

#include <algorithm>
#include <memory>

#include "core/error.hpp"
#include "samples/npy.hpp"

namespace sparsesmith {
namespace {

using Zip = std::unique_ptr<zip_t, void (*)(zip_t*)>;

Zip open_zip(std::string_view bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  Zip zip(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (zip == nullptr) zip_source_free(source);
  require(zip != nullptr, "it is truncated or damaged: the .npz has no sound directory at its end");
  return zip;
}

}  // namespace

NpzArchive::NpzArchive(std::string_view bytes) : bytes_(bytes) {
  constexpr std::uint64_t most_arrays = 4096;
  const Zip zip = open_zip(bytes);
  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(zip.get(), 0));
  require(count <= most_arrays, "the .npz claims {} arrays; the limit is {}", count, most_arrays);
  for (std::uint64_t number = 0; number < count; ++number) {
    const std::string name = lower_case(zip_get_name(zip.get(), number, ZIP_FL_ENC_RAW));
    numbers_[name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name] = number;
  }
}

std::vector<std::string> NpzArchive::names() const {
  std::vector<std::string> names;
  names.reserve(numbers_.size());
  for (const auto& [name, number] : numbers_) names.push_back(name);
  return names;
}

std::string NpzArchive::read(const std::string& name) const {
  const Zip zip = open_zip(bytes_);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(zip.get(), numbers_.at(name), 0), zip_fclose);
  require(file != nullptr, "it cannot be opened ({}); save it with numpy.savez or numpy.savez_compressed",
          zip_strerror(zip.get()));
  std::string plain;
  // Memory is touched only as the data arrives, whatever size the header claims.
  const auto unpack_up_to = [&](std::size_t limit) {
    plain.reserve(limit);
    for (std::int64_t count = 1; count > 0 && plain.size() < limit;) {
      const std::size_t start = plain.size();
      plain.resize(std::min(limit, start + (1 << 20)));
      count = zip_fread(file.get(), &plain[start], plain.size() - start);
      require(count >= 0, "it is damaged, or its checksum does not match ({})",
              zip_file_strerror(file.get()));
      plain.resize(start + static_cast<std::size_t>(count));
    }
  };
  unpack_up_to(longest_npy_header);
  const NpyHeader header(plain);
  const std::uint64_t size = header.data_offset + header.data_bytes;
  unpack_up_to(size + 1);  // Only a read past the end has libzip compare the checksum.
  require(plain.size() == size,
          "it is truncated or damaged: it does not have the {} bytes that its shape needs", size);
  return plain;
}

}  // namespace sparsesmith
