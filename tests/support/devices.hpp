#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "runtime/platform.hpp"

/// Skips the test, saying why, where there is no GPU.
#define REQUIRE_GPU()                                                    \
  if (const std::string why = ::sparsesmith::why_no_gpu(); !why.empty()) \
  GTEST_SKIP() << "needs a GPU: " << why

namespace sparsesmith {

/// Empty if there is one.
std::string why_no_gpu();

const Platform& test_platform();

/// A GPU of this architecture, on paper.
DeviceInfo paper_gpu(int architecture);

}  // namespace sparsesmith
