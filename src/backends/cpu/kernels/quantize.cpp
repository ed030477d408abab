#include "backends/cpu/kernels/entry_points.h"

// Narrow sums (AVX2) gather sixteen products, those of the block's columns 0, 1, 4, 5 ... or 2, 3, 6, 7 ..., in
// 16 bits. By Cauchy-Schwarz the true sum fits if the norms of those sixteen weights and sixteen inputs multiply to
// at most 32767, and overflows on the way there cancel. So each side picks its scale to bound that norm as well as
// its largest code. The multiply instruction also saturates at two products, so two neighbouring inputs must add up
// to at most 128.
namespace talus::cpu::TALUS_ISA {
namespace {

constexpr float kInputNorm = 160;
constexpr float kWeightNorm = 200;
// Rounding moves each of sixteen codes by at most a half, and so their norm by at most two.
static_assert((kInputNorm + 2) * (kWeightNorm + 2) < 32767);

constexpr int kBlockVectors = kBlockCols / kLanes;

TALUS_INLINE Floats reciprocal_or_zero(Floats scale) { return abs(scale) > 1e-30f ? 1 / scale : Floats{}; }

// Adds, into every lane, the lanes that share its narrow sum.
template <class Vector>
TALUS_INLINE Vector add_narrow_lanes(Vector values) {
  return reduce<4>(values + exchange<1>(values), kAdd);
}

template <InputKind kKind>
TALUS_INLINE void quantize_inputs(const Floats (&values)[kBlockVectors], InputBlock& out) {
  Floats peak{};
  Floats squares{};
  TALUS_UNROLL
  for (const Floats x : values) {
    peak = max(peak, abs(x));
    if constexpr (kNarrowSums && kKind != InputKind::for_int4) peak = max(peak, abs(x + exchange<1>(x)));
    squares = fma(x, x, squares);
  }
  Floats scale = peak * (1.0f / 127);
  if constexpr (kNarrowSums && kKind == InputKind::for_bounded_int8) {
    scale = max(scale, sqrt(add_narrow_lanes(squares)) * (1 / kInputNorm));
  }
  scale = reduce(scale, kMax);
  out.scale = scale[0];

  const Floats inverse = reciprocal_or_zero(scale);
  Words sums{};
  TALUS_UNROLL
  for (int v = 0; v < kBlockVectors; ++v) {
    const Ints codes = nearest(values[v] * inverse);
    store(out.codes + v * kLanes, narrow(codes));
    sums += (Words)codes;
  }
  constexpr uint32_t kWeightOffset = kKind == InputKind::for_int4 ? 8 : kSignedProducts ? 0 : 128;
  sums = add_narrow_lanes(sums) * -kWeightOffset;
  constexpr bool kNarrow = kNarrowSums && kKind != InputKind::for_int8;
  out.initial_sum = static_cast<int32_t>(kNarrow ? (sums[0] & 0xffff) | (sums[2] << 16) : sums[0] + sums[2]);
}

template <InputKind kKind>
void prepare(const float* in, int cols, std::byte* out) {
  for (int block = 0, first = 0; first < cols; ++block, first += kBlockCols) {
    Floats values[kBlockVectors];
    if (first + kBlockCols <= cols) {
      TALUS_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) values[v] = load(in + first + v * kLanes);
    } else {
      float padded[kBlockCols] = {};
      __builtin_memcpy(padded, in + first, (cols - first) * sizeof(float));
      TALUS_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) values[v] = load(padded + v * kLanes);
    }
    if constexpr (kKind == InputKind::f32) {
      TALUS_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) store(out + (first + v * kLanes) * 4, values[v]);
    } else if constexpr (kKind == InputKind::bf16) {
      TALUS_UNROLL
      for (int v = 0; v < kBlockVectors; ++v)
        store(out + (first + v * kLanes) * 2, high_halves(round_to_bf16(values[v])));
    } else {
      quantize_inputs<kKind>(values, reinterpret_cast<InputBlock*>(out)[block]);
    }
  }
}

// One vector of rows, for each column of a block.
using WeightColumns = Floats[kBlockCols];

Floats int8_scale(const WeightColumns& weights) {
  Floats peak{};
  Floats squares[2] = {};
  TALUS_UNROLL
  for (int col = 0; col < kBlockCols; ++col) {
    peak = max(peak, abs(weights[col]));
    squares[col / 2 % 2] = fma(weights[col], weights[col], squares[col / 2 % 2]);
  }
  Floats scale = peak * (1.0f / 127);
  if constexpr (kNarrowSums) scale = max(scale, sqrt(max(squares[0], squares[1])) * (1 / kWeightNorm));
  return (Floats)(((Words)scale + 0xffff) & 0xffff0000);  // up to a bfloat16, which keeps the bounds
}

// Tries putting the extreme weight at several distances, clipped or not, fits each trial's scale to its codes by least
// squares, and keeps the one with the least error.
Floats int4_scale(const WeightColumns& weights) {
  Floats extreme{};
  for (const Floats weight : weights) extreme = abs(weight) > abs(extreme) ? weight : extreme;
  const Floats unit = reciprocal_or_zero(extreme);
  Floats best_scale{};
  Floats best_fit{};
  for (int trial = 0; trial < 7; ++trial) {
    const Floats inverse = unit * (-7.0f - static_cast<float>(trial) / 3);
    Floats products{};
    Floats squares{};
    for (const Floats weight : weights) {
      const Floats code = to_floats(nearest(clamp(weight * inverse, -8, 7)));
      products = fma(code, weight, products);
      squares = fma(code, code, squares);
    }
    const Floats scale = products * reciprocal_or_zero(squares);
    const Floats fit = scale * products;
    best_scale = fit > best_fit ? scale : best_scale;
    best_fit = max(fit, best_fit);
  }
  return round_to_bf16(best_scale);
}

template <int kBits>
void write_codes(const WeightColumns& weights, Floats scale, std::byte* lines) {
  constexpr int kOffset = 1 << (kBits - 1);
  constexpr int kLineCols = 32 / kBits;
  const Floats inverse = reciprocal_or_zero(scale);
  for (int line = 0; line < kBlockCols / kLineCols; ++line) {
    Words packed{};
    TALUS_UNROLL
    for (int col = 0; col < kLineCols; ++col) {
      const Ints code = nearest(clamp(weights[line * kLineCols + col] * inverse, -kOffset, kOffset - 1));
      packed |= (Words)(code + kOffset) << (col % 4 * 8 + col / 4 * 4);
    }
    store(lines + line * kLineBytes, packed);
  }
}

}  // namespace

void prepare_inputs(InputKind kind, const float* in, int cols, std::byte* out) {
  switch (kind) {
    case InputKind::f32:
      return prepare<InputKind::f32>(in, cols, out);
    case InputKind::bf16:
      return prepare<InputKind::bf16>(in, cols, out);
    case InputKind::for_int8:
      return prepare<InputKind::for_int8>(in, cols, out);
    case InputKind::for_bounded_int8:
      return prepare<InputKind::for_bounded_int8>(in, cols, out);
    case InputKind::for_int4:
      return prepare<InputKind::for_int4>(in, cols, out);
  }
}

void quantize_block(Encoding encoding, const float* weights, std::byte* out) {
  for (int v = 0; v < kPanelVectors; ++v) {
    WeightColumns columns;
    for (int col = 0; col < kBlockCols; ++col) columns[col] = load(weights + col * kPanelRows + v * kLanes);
    const Floats scale = encoding == Encoding::int8 ? int8_scale(columns) : int4_scale(columns);
    store(out + v * sizeof(Halves), high_halves(scale));
    std::byte* const lines = out + kPanelVectors * sizeof(Halves) + v * sizeof(Words);
    encoding == Encoding::int8 ? write_codes<8>(columns, scale, lines) : write_codes<4>(columns, scale, lines);
  }
}

}  // namespace talus::cpu::TALUS_ISA
