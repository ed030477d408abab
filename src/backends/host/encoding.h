#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "device/weight_format.h"

namespace talus {

// The codes that the CPU's and the GPU's kernels read directly, in weights or in a cache.
enum class Encoding : uint8_t { f32, bf16, f16, fp8, int8, int4, fp4 };

// In the order of Encoding.
constexpr WeightFormat kEncodedFormats[] = {kFloat32, kBfloat16, kFloat16, kFp8, kInt8, kInt4, kFp4};

constexpr int bits_of(Encoding encoding) {
  if (encoding == Encoding::f32) return 32;
  if (encoding == Encoding::bf16 || encoding == Encoding::f16) return 16;
  return encoding == Encoding::int4 || encoding == Encoding::fp4 ? 4 : 8;
}

constexpr bool is_quantized(Encoding encoding) { return bits_of(encoding) <= 8; }

// Whether a back end keeps each of the format's scales in one byte, as a float32's exponent.
constexpr bool has_byte_scales(const WeightFormat& format) {
  return format.has_codes_of(kFp4) && format.scale == WeightFormat::Scale::power_of_two;
}

// The byte for a power of two. Below 2^-126 it is zero, and stands for zero.
constexpr uint8_t byte_scale(float scale) { return static_cast<uint8_t>(std::bit_cast<uint32_t>(scale) >> 23); }

// Nothing if no kernel reads the format, which must then be expanded with StoredMatrix::decode_row.
constexpr std::optional<Encoding> encoding_of(const WeightFormat& format) {
  int index = 0;
  for (const WeightFormat& known : kEncodedFormats) {
    const auto encoding = static_cast<Encoding>(index++);
    if (format.has_codes_of(known) && format.quantized() == is_quantized(encoding)) return encoding;
  }
  return std::nullopt;
}

}  // namespace talus
