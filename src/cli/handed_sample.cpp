#include "cli/handed_sample.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <system_error>

#include "core/error.hpp"
#include "workload/bytes.hpp"
#include "workload/sample.hpp"

namespace sparsesmith::cli {

HandedSample::HandedSample(const IndexRows& rows) : descriptor_(memfd_create("sample", 0)) {
  if (descriptor_ >= 0 && std::ofstream(path(), std::ios::binary) << words_of_rows(rows) << std::flush)
    return;
  const std::string cause = std::generic_category().message(errno);
  close(descriptor_);
  fail(Failure::tuning, "cannot hand the sample to a worker: {}", cause);
}

HandedSample::~HandedSample() {
  close(descriptor_);
}

std::string HandedSample::path() const {
  return text("/proc/self/fd/{}", descriptor_);
}

IndexRows HandedSample::read(const std::string& path) {
  return rows_of_words(MappedFile(path).bytes());
}

}  // namespace sparsesmith::cli
