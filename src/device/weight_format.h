#pragma once

#include <cstdint>

namespace talus {

// How a checkpoint spells the values of a matrix. A row is a run of codes of `bits` bits each, lowest bits first.
// A value is the code's meaning, times its group's scale if there are groups.
struct WeightFormat {
  enum class Code : uint8_t {
    floating,        // a sign, `exponent_bits` of exponent, and a fraction
    signed_integer,  // two's complement
    offset_integer,  // unsigned, meaning code - offset
  };

  // What the scales can be. StoredMatrix always gives them as float32, but a back end may keep them as small as this.
  enum class Scale : uint8_t {
    float32,
    power_of_two,  // 2^-127 to 2^127, stored as one byte (E8M0)
  };

  Code code = Code::floating;
  int bits = 32;
  int exponent_bits = 0;
  int offset = 0;
  // The weights that share one scale: 128 by 128 in DeepSeek's FP8, or 1 by 32. Zero columns means no scales.
  int group_rows = 0;
  int group_cols = 0;
  Scale scale = Scale::float32;

  bool operator==(const WeightFormat&) const = default;

  constexpr bool quantized() const { return group_cols > 0; }
  constexpr WeightFormat in_groups(int rows, int cols) const {
    return {code, bits, exponent_bits, offset, rows, cols, scale};
  }
  constexpr bool has_codes_of(const WeightFormat& other) const {
    return code == other.code && bits == other.bits && exponent_bits == other.exponent_bits && offset == other.offset;
  }
  // Whether matrices of the two formats can be stacked by rows and run as one product.
  constexpr bool stacks_with(const WeightFormat& other) const {
    return has_codes_of(other) && group_cols == other.group_cols && scale == other.scale;
  }
};

constexpr WeightFormat kFloat32{.bits = 32, .exponent_bits = 8};
constexpr WeightFormat kBfloat16{.bits = 16, .exponent_bits = 8};
constexpr WeightFormat kFloat16{.bits = 16, .exponent_bits = 5};
constexpr WeightFormat kFp8{.bits = 8, .exponent_bits = 4};
constexpr WeightFormat kInt8{.code = WeightFormat::Code::signed_integer, .bits = 8};
constexpr WeightFormat kInt4{.code = WeightFormat::Code::offset_integer, .bits = 4, .offset = 8};
// E2M1, whose magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
constexpr WeightFormat kFp4{.bits = 4, .exponent_bits = 2};
constexpr WeightFormat kMxfp4{
    .bits = 4, .exponent_bits = 2, .group_rows = 1, .group_cols = 32, .scale = WeightFormat::Scale::power_of_two};

}  // namespace talus
