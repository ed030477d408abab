#include "base/numeric.h"

#include <gtest/gtest.h>

namespace talus {
namespace {

// The value of an IEEE-style code without its sign, from the format's definition.
float minifloat_value(int code, int mantissa_bits, int bias) {
  const int exponent = code >> mantissa_bits;
  const int mantissa = code & ((1 << mantissa_bits) - 1);
  const int significand = exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits);
  return std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits);
}

// Each code up to `last` is exact, and the midpoint to the next goes to the even one.
void expect_nearest_even(float (*widen)(uint16_t), uint16_t (*narrow)(float), int mantissa_bits, int bias, int last) {
  for (int code = 0; code < last; ++code) {
    const float value = minifloat_value(code, mantissa_bits, bias);
    const float midpoint = value + (minifloat_value(code + 1, mantissa_bits, bias) - value) / 2;
    ASSERT_EQ(widen(code), value);
    ASSERT_EQ(widen(code | 0x8000), -value);
    ASSERT_EQ(narrow(-value), code | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(midpoint, 0.0f)), code);
    ASSERT_EQ(narrow(midpoint), code + code % 2);
    ASSERT_EQ(narrow(std::nextafter(midpoint, INFINITY)), code + 1);
  }
}

TEST(Numeric, Float16RoundsToNearestEven) { expect_nearest_even(f16_to_float, float_to_f16, 10, 15, 0x7bff); }

TEST(Numeric, Bfloat16RoundsToNearestEven) { expect_nearest_even(bf16_to_float, float_to_bf16, 7, 127, 0x7f7f); }

TEST(Numeric, Float16SaturatesWhenWrittenAndReadsInfinities) {
  EXPECT_EQ(float_to_f16(1e9f), 0x7bff);
  EXPECT_EQ(float_to_f16(-INFINITY), 0xfbff);
  EXPECT_EQ(f16_to_float(0xfc00), -INFINITY);
  EXPECT_TRUE(std::isnan(f16_to_float(0x7e00)));
}

TEST(Numeric, Fp8IsE4m3) {
  for (int code = 0; code < 0x7f; ++code) {
    EXPECT_EQ(fp8_to_float(code), minifloat_value(code, 3, 7));
    EXPECT_EQ(fp8_to_float(code | 0x80), -minifloat_value(code, 3, 7));
  }
  EXPECT_EQ(fp8_to_float(0x7e), 448);
}

TEST(Numeric, DivisionRoundsUp) {
  EXPECT_EQ(ceil_div(0, 8), 0);
  EXPECT_EQ(ceil_div(8, 8), 1);
  EXPECT_EQ(ceil_div(9, 8), 2);
  EXPECT_EQ(round_up(size_t{1} << 40 | 1, 64), (size_t{1} << 40) + 64);
}

TEST(Numeric, MixBitsGivesSplitMix64sFirstOutput) { EXPECT_EQ(mix_bits(0x9e3779b97f4a7c15), 0xe220a8397b1dcdaf); }

}  // namespace
}  // namespace talus
