#include "core/elements.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace sparsesmith::element {
namespace {

TEST(Elements, KnownValues) {
  EXPECT_EQ(widen(float16, 0x3c00), 1);
  EXPECT_EQ(widen(float16, 0xfbff), -65504);
  EXPECT_EQ(widen(float16, 0x0001), 0x1p-24F);
  EXPECT_EQ(widen(bfloat16, 0xc049), -3.140625F);
  EXPECT_EQ(narrow(float16, 65519.9F), 0x7bff);
  EXPECT_EQ(narrow(float16, 65520), 0x7c00);
  for (const int type : {float16, bfloat16}) {
    EXPECT_EQ(widen(type, narrow(type, -std::numeric_limits<float>::max())),
              -std::numeric_limits<float>::infinity());
    EXPECT_TRUE(std::isnan(widen(type, narrow(type, from_bits(0x7f800001)))));
  }
}

TEST(Elements, EveryValueSurvivesAndEveryTieGoesToEven) {
  for (const int type : {float16, bfloat16}) {
    for (unsigned short bits = 0; std::isfinite(widen(type, static_cast<unsigned short>(bits + 1))); ++bits) {
      const float low = widen(type, bits), high = widen(type, static_cast<unsigned short>(bits + 1));
      const float tie = low + (high - low) / 2;
      ASSERT_EQ(narrow(type, -low), bits | 0x8000);
      ASSERT_EQ(narrow(type, std::nextafter(tie, low)), bits);
      ASSERT_EQ(narrow(type, tie), bits + bits % 2);
      ASSERT_EQ(narrow(type, std::nextafter(tie, high)), bits + 1);
    }
  }
}

}  // namespace
}  // namespace sparsesmith::element
