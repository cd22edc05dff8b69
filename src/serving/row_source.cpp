#include "serving/row_source.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/input_file.hpp"
#include "core/numbers.hpp"
#include "core/parallel.hpp"

namespace sparsesmith {
namespace {

/// Calls `work` on `threads` threads, with a few parts of the copies for each.
template <class Work>
void in_parts(std::span<RowCopy> copies, int threads, std::size_t least_copies, Work work) {
  const std::size_t each = std::max(least_copies, copies.size() / (4 * static_cast<std::size_t>(threads)));
  parallel_for(ceil_div(std::ssize(copies), static_cast<std::int64_t>(each)), threads,
               [&](std::int64_t task) {
                 const std::span rest = copies.subspan(static_cast<std::size_t>(task) * each);
                 work(rest.first(std::min(each, rest.size())));
               });
}

class MemoryRows final : public RowSource {
 public:
  MemoryRows(const Tensor& matrix, std::int64_t row_bytes) : matrix_(matrix), row_bytes_(row_bytes) {}

  void read(std::span<RowCopy> copies) const override {
    in_parts(copies, usable_cores(), 256, [&](std::span<RowCopy> part) {
      for (const auto& [row, to] : part) std::copy_n(matrix_.row(row), row_bytes_, to);
    });
  }

 private:
  Tensor matrix_;
  std::int64_t row_bytes_;
};

class FileRows final : public RowSource {
 public:
  FileRows(const std::string& path, std::int64_t offset, std::int64_t rows, std::int64_t row_bytes)
      : file_(path), version_(file_.version()), offset_(offset), row_bytes_(row_bytes) {
    require(offset >= 0 && offset <= version_.size && (version_.size - offset) / row_bytes >= rows,
            "{} has {} bytes, too few for {} rows of {} bytes from offset {}", path, version_.size, rows,
            row_bytes, offset);
  }

  void expect_random_reads() const override { file_.expect_random_reads(); }

  void read(std::span<RowCopy> copies) const override {
    if (copies.empty()) return;
    if (!std::ranges::is_sorted(copies, {}, &RowCopy::row)) std::ranges::sort(copies, {}, &RowCopy::row);
    in_parts(copies, threads_, 8, [&](std::span<RowCopy> part) { read_in_order(part); });
    // Rows of a rewritten file would be served beside the old ones in memory.
    require(file_.version() == version_,
            "{} has changed since the table was made from it; make the table again", file_.path());
  }

 private:
  /// A system call costs more than copying a gap of this size, and the disk gives whole pages anyway.
  static constexpr std::int64_t widest_gap = 4096;
  static constexpr std::int64_t longest_read = 64 << 10;
  /// A disk needs several reads at once for its full speed, however few cores the host has.
  static constexpr int least_threads = 8;

  void read_in_order(std::span<const RowCopy> copies) const {
    std::array<char, longest_read> buffer;
    const auto start_of = [&](const RowCopy& copy) { return offset_ + copy.row * row_bytes_; };
    for (auto first = copies.begin(), end = first; first != copies.end(); first = end) {
      for (++end; end != copies.end() && start_of(*end) - start_of(end[-1]) - row_bytes_ <= widest_gap &&
                  start_of(*end) + row_bytes_ - start_of(*first) <= longest_read;)
        ++end;
      if (end - first == 1) {
        file_.read(first->to, start_of(*first), row_bytes_);
        continue;
      }
      file_.read(buffer.data(), start_of(*first), start_of(end[-1]) + row_bytes_ - start_of(*first));
      for (const RowCopy& copy : std::span(first, end))
        std::copy_n(buffer.data() + start_of(copy) - start_of(*first), row_bytes_, copy.to);
    }
  }

  InputFile file_;
  InputFile::Version version_;
  std::int64_t offset_, row_bytes_;
  int threads_ = std::max(least_threads, usable_cores());
};

}  // namespace

std::unique_ptr<RowSource> rows_in_memory(const Tensor& matrix, std::int64_t row_bytes) {
  return std::make_unique<MemoryRows>(matrix, row_bytes);
}

std::unique_ptr<RowSource> rows_in_file(const std::string& path, std::int64_t offset, std::int64_t rows,
                                        std::int64_t row_bytes) {
  return std::make_unique<FileRows>(path, offset, rows, row_bytes);
}

}  // namespace sparsesmith
