#include "core/input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "core/error.hpp"

namespace sparsesmith {

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  // Opening a named pipe would otherwise wait for its writer.
  descriptor_.reset(new int(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
                    [](const int* descriptor) {
                      if (*descriptor >= 0) close(*descriptor);
                      delete descriptor;
                    });
  struct stat status{};
  if (*descriptor_ < 0 || fstat(*descriptor_, &status) != 0)
    fail(Failure::invalid_argument, "cannot open {}: {}", path_, std::generic_category().message(errno));
  require(S_ISREG(status.st_mode), "{} is {}; name a file", path_,
          S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
}

InputFile::Version InputFile::version() const {
  struct stat status{};
  if (fstat(*descriptor_, &status) != 0) refuse(0, std::generic_category().message(errno));
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void InputFile::expect_random_reads() const {
  posix_fadvise(*descriptor_, 0, 0, POSIX_FADV_RANDOM);
}

void InputFile::read(void* to, std::int64_t offset, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(*descriptor_, static_cast<char*>(to) + done,
                                static_cast<std::size_t>(bytes - done), offset + done);
    if (count == 0) refuse(offset + done, "the file has shrunk since it was opened");
    if (count < 0 && errno != EINTR) refuse(offset + done, std::generic_category().message(errno));
    done += std::max<ssize_t>(count, 0);
  }
}

void InputFile::refuse(std::int64_t offset, std::string_view cause) const {
  fail(Failure::invalid_argument, "{}, at offset {}: {}", path_, offset, cause);
}

}  // namespace sparsesmith
