#include "db/permissions.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

namespace fs = std::filesystem;
using Status = struct stat;

/// A missing file has no mode bits.
Status status_of(const fs::path& path) {
  Status status{};
  return stat(path.c_str(), &status) == 0 ? status : Status{};
}

bool is_ours_or_roots(const Status& status) {
  return status.st_uid == geteuid() || status.st_uid == 0;
}

/// mknod needs no descriptor, whose closing would drop the locks of this process's connections to the file.
void make_file(const fs::path& path, mode_t mode) {
  mknod(path.c_str(), S_IFREG | mode, 0);
}

/// The umask cannot be read without setting it for every thread, so a probe shows what it allows.
bool group_may_write_in(const fs::path& folder) {
  const fs::path probe = folder / text(".sparsesmith-{:08x}", std::random_device()());
  make_file(probe, 0666);
  const bool may_write = (status_of(probe).st_mode & S_IWGRP) != 0;
  unlink(probe.c_str());
  return may_write;
}

void make_folders(const fs::path& folder) {
  if (!folder.has_relative_path() || status_of(folder).st_mode != 0) return;
  make_folders(folder.parent_path());
  if (mkdir(folder.c_str(), 0777) == 0 && (status_of(folder).st_mode & S_IWGRP) == 0)
    chmod(folder.c_str(), 0700);
}

}  // namespace

void create_cache_file(const std::string& path) {
  if (status_of(path).st_mode != 0) return;
  const fs::path folder = fs::path(path).parent_path();
  make_folders(folder);
  // SQLite would make the file with mode 0644, whatever the umask.
  make_file(path, group_may_write_in(folder) ? 0666 : 0600);
}

void keep_private(const std::string& path, bool creates) {
  const fs::path folder = fs::path(path).parent_path();
  if (creates) {
    make_folders(folder.parent_path());
    mkdir(folder.c_str(), 0700);
  }
  const Status status = status_of(folder);
  if (status.st_mode == 0) return;
  // Root in a container works in a home that belongs to the user who mounted it.
  if (!is_ours_or_roots(status) && status.st_uid != status_of(folder.parent_path()).st_uid) {
    fail(Failure::store,
         "the cache's folder {} belongs to another user. It was left as it is; name a file of your own with "
         "--db or SPARSESMITH_DB",
         folder.string());
  }
  if ((status.st_mode & 0077) != 0) chmod(folder.c_str(), status.st_mode & 0700);
  if (creates) make_file(path, 0600);
  // A link leads to a file that the user keeps elsewhere, and may mean to share.
  std::error_code ignored;
  if (const mode_t mode = status_of(path).st_mode; (mode & 0077) != 0 && !fs::is_symlink(path, ignored))
    chmod(path.c_str(), mode & 0700);
}

unsigned mode_of(const std::string& path) {
  return status_of(path).st_mode & 0666;
}

bool others_can_read(const std::string& path) {
  return (status_of(path).st_mode & (S_IRGRP | S_IROTH)) != 0;
}

bool anyone_can_write(const std::string& path) {
  const Status file = status_of(path), folder = status_of(fs::path(path).parent_path());
  return (file.st_mode & S_IWOTH) != 0 || ((folder.st_mode & S_IWOTH) != 0 && !is_ours_or_roots(file));
}

}  // namespace sparsesmith
