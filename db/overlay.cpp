#include "db/overlay.hpp"

#include <sqlite3.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace sparsesmith::sql {
namespace {

using Offset = sqlite3_int64;

sqlite3_vfs& real_vfs() {
  return *sqlite3_vfs_find(nullptr);
}

/// A rollback writes whole pages, and may cut the file.
struct Overlay {
  sqlite3_file* real() { return reinterpret_cast<sqlite3_file*>(real_bytes.data()); }

  std::vector<char> real_bytes = std::vector<char>(static_cast<std::size_t>(real_vfs().szOsFile));
  std::map<Offset, std::vector<char>> pages;
  std::optional<Offset> size;
};

struct File : sqlite3_file {
  Overlay* overlay;
};

Overlay& overlay_of(sqlite3_file* file) {
  return *static_cast<File*>(file)->overlay;
}

template <auto Method, class... T>
int pass_on(sqlite3_file* file, T... arguments) {
  sqlite3_file* real = overlay_of(file).real();
  return (real->pMethods->*Method)(real, arguments...);
}

int close_file(sqlite3_file* file) {
  const std::unique_ptr<Overlay> owned(&overlay_of(file));
  return pass_on<&sqlite3_io_methods::xClose>(file);
}

int read_file(sqlite3_file* file, void* out, int count, Offset at) {
  const auto& pages = overlay_of(file).pages;
  if (auto page = pages.upper_bound(at); page != pages.begin()) {
    const auto& [start, bytes] = *--page;
    if (at + count <= start + std::ssize(bytes)) {
      std::memcpy(out, bytes.data() + (at - start), static_cast<std::size_t>(count));
      return SQLITE_OK;
    }
  }
  return pass_on<&sqlite3_io_methods::xRead>(file, out, count, at);
}

int write_file(sqlite3_file* file, const void* page, int count, Offset at) {
  const auto* bytes = static_cast<const char*>(page);
  overlay_of(file).pages[at].assign(bytes, bytes + count);
  return SQLITE_OK;
}

int truncate_file(sqlite3_file* file, Offset size) {
  overlay_of(file).size = size;
  return SQLITE_OK;
}

int size_of_file(sqlite3_file* file, Offset* size) {
  const std::optional<Offset> cut = overlay_of(file).size;
  *size = cut.value_or(0);
  return cut ? SQLITE_OK : pass_on<&sqlite3_io_methods::xFileSize>(file, size);
}

/// A shared lock keeps writers out, and nothing is written that other readers would see.
int lock_file(sqlite3_file* file, int level) {
  return pass_on<&sqlite3_io_methods::xLock>(file, std::min(level, SQLITE_LOCK_SHARED));
}

/// Once the lock is gone, a writer may change the file. The next read rolls the journal back anew.
int unlock_file(sqlite3_file* file, int level) {
  if (level != SQLITE_LOCK_NONE) return SQLITE_OK;
  overlay_of(file).pages.clear();
  overlay_of(file).size.reset();
  return pass_on<&sqlite3_io_methods::xUnlock>(file, level);
}

int open_file(sqlite3_vfs*, const char* name, sqlite3_file* file, int flags, int* granted) {
  static const sqlite3_io_methods methods = [] {
    sqlite3_io_methods own{};
    own.iVersion = 1;
    own.xClose = close_file;
    own.xRead = read_file;
    own.xWrite = write_file;
    own.xTruncate = truncate_file;
    own.xSync = [](sqlite3_file*, int) { return SQLITE_OK; };
    own.xFileSize = size_of_file;
    own.xLock = lock_file;
    own.xUnlock = unlock_file;
    own.xCheckReservedLock = pass_on<&sqlite3_io_methods::xCheckReservedLock, int*>;
    own.xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; };
    own.xSectorSize = pass_on<&sqlite3_io_methods::xSectorSize>;
    own.xDeviceCharacteristics = pass_on<&sqlite3_io_methods::xDeviceCharacteristics>;
    return own;
  }();
  sqlite3_vfs& real = real_vfs();
  if ((flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_MAIN_JOURNAL)) == 0)
    return real.xOpen(&real, name, file, flags, granted);
  auto overlay = std::make_unique<Overlay>();
  const int only_reading = (flags & ~(SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE)) | SQLITE_OPEN_READONLY;
  file->pMethods = nullptr;
  const int status = real.xOpen(&real, name, overlay->real(), only_reading, nullptr);
  if (status != SQLITE_OK) return status;
  static_cast<File*>(file)->overlay = overlay.release();
  file->pMethods = &methods;
  if (granted != nullptr) *granted = flags;
  return SQLITE_OK;
}

}  // namespace

const char* overlay_vfs() {
  static sqlite3_vfs vfs = [] {
    sqlite3_vfs own = real_vfs();
    own.zName = "sparsesmith-overlay";
    own.xOpen = open_file;
    own.xDelete = [](sqlite3_vfs*, const char*, int) { return SQLITE_OK; };
    return own;
  }();
  [[maybe_unused]] static const int status = sqlite3_vfs_register(&vfs, 0);
  return vfs.zName;
}

}  // namespace sparsesmith::sql
