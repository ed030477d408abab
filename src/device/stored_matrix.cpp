#include "device/stored_matrix.h"

#include <cstring>

#include "base/numeric.h"

namespace talus {

float StoredMatrix::scale(int row, int col) const {
  return scales[static_cast<size_t>(row / block_rows) * ceil_div(cols, block_cols) + col / block_cols];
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
  switch (encoding) {
    case Encoding::f32:
      std::memcpy(out, bytes, cols * sizeof(float));
      return;
    case Encoding::bf16:
      return each([&](int col) { return bf16_to_float(half(col)); });
    case Encoding::f16:
      return each([&](int col) { return f16_to_float(half(col)); });
    case Encoding::fp8:
      return each([&](int col) { return fp8_to_float(bytes[col]) * scale(row, col); });
    case Encoding::int8:
      return each([&](int col) { return static_cast<int8_t>(bytes[col]) * scale(row, col); });
    case Encoding::int4:
      return each([&](int col) { return (((bytes[col / 2] >> (col % 2 * 4)) & 15) - 8) * scale(row, col); });
  }
}

}  // namespace talus
