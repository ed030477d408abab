#include "backends/cpu/kernels/entry_points.h"

// Where the CPU multiplies 16-bit integers faster than floats, bfloat16 products run in fixed point. A group of columns
// adds up in 32 bits. By Cauchy-Schwarz the sum fits if the two sides' norms multiply to less than 2^31, and overflows
// on the way there cancel. A weight row's scale is a power of two, so every code of 128 or more is exact.
namespace talus::cpu::TALUS_ISA {
namespace {

constexpr int kGroupCols = kFixedPointGroupStrips * kStripCols;
constexpr float kFixedInputNorm = 32750;
constexpr float kFixedWeightNorm = 65500;
constexpr float kLargestWeightCode = 32767;
// Rounding moves each of 256 codes by at most a half, and so their norm by at most eight.
static_assert(kGroupCols <= 256 && (kFixedInputNorm + 9) * (kFixedWeightNorm + 9) < 0x1p31f);

// Below this, the squares of a group's values lose their bits. Smaller values just get smaller codes.
constexpr float kLeastNorm = 0x1p-55f;

Floats weight_scale(const std::byte* lines, int count) {
  Floats peak{};
  Floats most_squares{};
  Floats broken{};
  for (int first = 0; first < count; first += kGroupCols / 2) {
    Floats even_squares{};
    Floats odd_squares{};
    for (int line = first; line < min(first + kGroupCols / 2, count); ++line) {
      const auto pairs = load<Words>(lines + line * kLineBytes);
      peak = max(peak, max(abs(even_columns(pairs)), abs(odd_columns(pairs))));
      even_squares = fma(even_columns(pairs), even_columns(pairs), even_squares);
      odd_squares = fma(odd_columns(pairs), odd_columns(pairs), odd_squares);
    }
    most_squares = max(most_squares, even_squares + odd_squares);
    broken += nan_unless_finite(even_squares + odd_squares);
  }
  const Floats least = max((sqrt(most_squares) + kLeastNorm) * (1 / kFixedWeightNorm), peak * (1 / kLargestWeightCode));
  return (Floats)(((Words)least + 0x7fffff) & 0x7f800000) + broken;
}

}  // namespace

void to_fixed_point(int strips, std::byte* panel) {
  const int count = strips * kStripCols / 2;
  for (int v = 0; v < kPanelVectors; ++v) {
    std::byte* const lines = panel + kLineBytes + v * sizeof(Words);
    const Floats scale = weight_scale(lines, count);
    store(panel + v * sizeof(Floats), scale);
    const Floats inverse = 1 / scale;
    for (int line = 0; line < count; ++line) {
      const auto pairs = load<Words>(lines + line * kLineBytes);
      const auto even = (Words)nearest(even_columns(pairs) * inverse);
      const auto odd = (Words)nearest(odd_columns(pairs) * inverse);
      store(lines + line * kLineBytes, (even & 0xffff) | (odd << 16));
    }
  }
}

void prepare_int16_inputs(const float* in, int cols, std::byte* out) {
  const int padded = (cols + kStripCols - 1) / kStripCols * kStripCols;
  std::byte* scales = out + padded * sizeof(int16_t);
  for (int first = 0; first < padded; first += kGroupCols, scales += sizeof(float)) {
    const int end = min(first + kGroupCols, padded);
    Floats squares[2] = {};
    for (int col = first; col < end; col += 2 * kLanes) {
      TALUS_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Floats x = load_first(in + col + half * kLanes, cols - col - half * kLanes);
        squares[half] = fma(x, x, squares[half]);
      }
    }
    const Floats scale = (sqrt(reduce(squares[0] + squares[1], kAdd)) + kLeastNorm) * (1 / kFixedInputNorm);
    store(scales, scale[0]);
    const Floats inverse = 1 / scale;
    for (int col = first; col < end; col += kLanes) {
      const Ints codes = nearest(load_first(in + col, cols - col) * inverse);
      store(out + col * sizeof(int16_t), __builtin_convertvector(codes, Halves));
    }
  }
}

}  // namespace talus::cpu::TALUS_ISA
