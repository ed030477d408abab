#include "device/stored_matrix.h"

#include <algorithm>
#include <cstring>

#include "base/numeric.h"

namespace talus {
namespace {

// Code `index` of a run of codes of at most eight bits. It may straddle two bytes.
unsigned narrow_code(const uint8_t* bytes, int bits, size_t index) {
  const size_t first = index * bits;
  unsigned window = bytes[first / 8];
  if (first % 8 + bits > 8) window |= unsigned{bytes[first / 8 + 1]} << 8;
  return (window >> (first % 8)) & ((1U << bits) - 1);
}

// Floats this narrow have no infinities: the largest exponent is an ordinary one.
float narrow_float(const WeightFormat& format, unsigned code) {
  const int fraction_bits = format.bits - 1 - format.exponent_bits;
  const unsigned magnitude = code & ((1U << (format.bits - 1)) - 1);
  // Read as a float32, these bits differ from the value only by the two exponents' biases, subnormals included.
  const auto widened = std::bit_cast<float>(magnitude << (23 - fraction_bits));
  const float value = std::ldexp(widened, 127 - ((1 << (format.exponent_bits - 1)) - 1));
  return magnitude == code ? value : -value;
}

float meaning_of(const WeightFormat& format, unsigned code) {
  if (format.code == WeightFormat::Code::floating) return narrow_float(format, code);
  const bool negative = format.code == WeightFormat::Code::signed_integer && code >> (format.bits - 1) != 0;
  return static_cast<float>(static_cast<int>(code) - (negative ? 1 << format.bits : format.offset));
}

}  // namespace

float StoredMatrix::scale(int row, int col) const {
  const size_t groups_in_a_row = ceil_div(cols, format.group_cols);
  return scales[row / format.group_rows * groups_in_a_row + col / format.group_cols];
}

void StoredMatrix::decode_row(int row, float* out) const {
  const auto* bytes = reinterpret_cast<const uint8_t*>(data) + row * row_bytes;
  const auto half = [bytes](int col) {
    uint16_t bits = 0;
    std::memcpy(&bits, bytes + 2 * static_cast<size_t>(col), sizeof bits);
    return bits;
  };
  const auto each = [&](auto value) {
    for (int col = 0; col < cols; ++col) out[col] = value(col);
  };
  // The commonest codes have loops of their own, which the compiler vectorises.
  if (format.has_codes_of(kFloat32)) {
    std::memcpy(out, bytes, cols * sizeof(float));
  } else if (format.has_codes_of(kBfloat16)) {
    each([&](int col) { return bf16_to_float(half(col)); });
  } else if (format.has_codes_of(kFloat16)) {
    each([&](int col) { return f16_to_float(half(col)); });
  } else if (format.has_codes_of(kFp8)) {
    each([&](int col) { return fp8_to_float(bytes[col]); });
  } else {
    each([&](int col) { return meaning_of(format, narrow_code(bytes, format.bits, col)); });
  }
  for (int first = 0; format.quantized() && first < cols; first += format.group_cols) {
    const float factor = scale(row, first);
    for (int col = first; col < std::min(cols, first + format.group_cols); ++col) out[col] *= factor;
  }
}

}  // namespace talus
