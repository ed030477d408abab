#pragma once

#include "backends/cpu/simd/simd.h"

// How the weights of a panel become floats in registers.
namespace talus::cpu::TALUS_ISA {

// A cache line of a panel holds kLineCols columns of 16 rows. A codec's decode() gives column `col` of the line, for
// the kLanes rows from v * kLanes on. If kScaled, the group's scales have yet to be applied.
struct F32Codec {
  static constexpr int kLineCols = 1;
  static constexpr bool kScaled = false;
  static TALUS_INLINE Floats decode(const std::byte* line, int /*col*/, int v) {
    return load(line + v * sizeof(Floats));
  }
};

struct F16Codec {
  static constexpr int kLineCols = 2;
  static constexpr bool kScaled = false;
  static TALUS_INLINE Floats decode(const std::byte* line, int col, int v) {
    return from_f16(load<Halves>(line + (col * kPanelVectors + v) * sizeof(Halves)));
  }
};

struct Bf16Codec {
  static constexpr int kLineCols = 2;
  static constexpr bool kScaled = false;
  static TALUS_INLINE Floats decode(const std::byte* line, int col, int v) {
    const auto pairs = load<Words>(line + v * sizeof(Words));
    return col == 0 ? even_columns(pairs) : odd_columns(pairs);
  }
};

// Read as a float16 with the exponent's top bit clear, a code is its value / 256. The packed scales make up for it.
struct Fp8Codec {
  static constexpr int kLineCols = 4;
  static constexpr bool kScaled = true;
  static TALUS_INLINE Floats decode(const std::byte* line, int col, int v) {
    return from_f16((widen_to_halves(load<Bytes>(line + (col * kPanelVectors + v) * sizeof(Bytes))) << 7) & 0xbfff);
  }
};

template <int kBits>
struct IntegerCodec {
  static constexpr int kLineCols = 32 / kBits;
  static constexpr bool kScaled = true;
  static TALUS_INLINE Floats decode(const std::byte* line, int col, int v) {
    const Words codes = (load<Words>(line + v * sizeof(Words)) >> (col % 4 * 8 + col / 4 * 4)) & ((1 << kBits) - 1);
    return to_floats((Ints)codes - (1 << (kBits - 1)));
  }
};

template <const NibbleTable& kTable>
struct TableCodec {
  static constexpr int kLineCols = 8;
  static constexpr bool kScaled = true;
  static TALUS_INLINE Floats decode(const std::byte* line, int col, int v) {
    const Words entries =
        look_up(kTable.entries, (load<Words>(line + v * sizeof(Words)) >> (col / 4 * 4)) & 0x0f0f0f0f);
    return to_floats((Ints)((entries >> (col % 4 * 8)) & 255) - NibbleTable::kOffset);
  }
};

}  // namespace talus::cpu::TALUS_ISA
