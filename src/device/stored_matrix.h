#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace talus {

enum class Encoding : uint8_t {
  f32,
  bf16,
  f16,
  fp8,   // e4m3 codes
  int8,  // signed codes
  int4,  // two codes a byte, low nibble first, each meaning nibble - 8
};

constexpr int bits_of(Encoding encoding) {
  if (encoding == Encoding::f32) return 32;
  if (encoding == Encoding::bf16 || encoding == Encoding::f16) return 16;
  return encoding == Encoding::int4 ? 4 : 8;
}

constexpr bool is_quantized(Encoding encoding) { return bits_of(encoding) <= 8; }

// A weight matrix in host memory as a checkpoint holds it, row-major, with no alignment promised.
// For the three quantised encodings, element (r, c) is code * scale[r / block_rows][c / block_cols].
struct StoredMatrix {
  Encoding encoding = Encoding::f32;
  int rows = 0;
  int cols = 0;
  const std::byte* data = nullptr;
  size_t row_bytes = 0;

  const float* scales = nullptr;  // [ceil(rows / block_rows), ceil(cols / block_cols)]
  int block_rows = 1;
  int block_cols = 1;

  // Keeps `data` and `scales` alive. Dropping the last copy gives their pages back.
  std::shared_ptr<const void> owner;

  bool quantized() const { return scales != nullptr; }
  float scale(int row, int col) const;
  // Writes the row's `cols` values.
  void decode_row(int row, float* out) const;
};

}  // namespace talus
