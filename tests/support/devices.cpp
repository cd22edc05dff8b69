#include "tests/support/devices.hpp"

#include "core/error.hpp"

namespace sparsesmith {

const Platform& test_platform() {
  static const Platform platform = real_platform(Settings());
  return platform;
}

std::string why_no_gpu() {
  try {
    test_platform().list_gpus();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

DeviceInfo paper_gpu(int architecture) {
  const bool turing = architecture == 75, hopper = architecture == 90;
  return {.kind = DeviceKind::cuda,
          .name = "Paper GPU",
          .processors = hopper ? 132 : 68,
          .architecture = architecture,
          .threads_per_processor = turing   ? 1024
                                   : hopper ? 2048
                                            : 1536,
          .shared_bytes_per_block = std::int64_t{turing   ? 64
                                                 : hopper ? 227
                                                          : 99} *
                                    1024,
          .l2_bytes = std::int64_t{hopper ? 50 : 6} << 20,
          .memory_bytes = std::int64_t{8} << 30};
}

}  // namespace sparsesmith
