#include "tuning/tuning_lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "core/text.hpp"
#include "db/permissions.hpp"

namespace sparsesmith {

TuningLock::TuningLock(const std::string& db_path, std::string_view subject)
    : descriptor_(open((db_path + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, mode_of(db_path) | 0600)),
      offset_(std::stol(digest(subject).substr(25), nullptr, 16)) {}

TuningLock::~TuningLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool TuningLock::try_lock() const {
  struct flock byte{};
  byte.l_type = F_WRLCK;
  byte.l_whence = SEEK_SET;
  byte.l_start = offset_;
  byte.l_len = 1;
  return descriptor_ < 0 || fcntl(descriptor_, F_OFD_SETLK, &byte) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

}  // namespace sparsesmith
