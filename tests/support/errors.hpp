#pragma once

#include <gmock/gmock.h>

#include "core/error.hpp"

/// Expects `statement` to throw an Error whose message contains `words`.
#define EXPECT_COMPLAINT(statement, words) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<::sparsesmith::Error>(testing::HasSubstr(words)))
