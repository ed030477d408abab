#include "backends/cpu/kernels/entry_points.h"

// Every output has one accumulator and takes its columns in ascending order, whatever the tile's shape.
namespace talus::cpu::TALUS_ISA {
namespace {

constexpr int kPairOutputs = 2 * kPanelRows;

// Walks two streams of weights ahead of their use, at the pace of the arithmetic.
struct Prefetcher {
  const std::byte* streams[2];
  size_t offset;
  size_t step;  // bytes of each stream for each block of a tile

  TALUS_INLINE void advance() {
    for (size_t line = 0; line < step; line += kLineBytes) {
      __builtin_prefetch(streams[0] + offset + line, 0, 2);
      __builtin_prefetch(streams[1] + offset + line, 0, 2);
    }
    offset += step;
  }
};

// One or two panels and up to kTileRows tokens.
struct Tile {
  const PanelFormat& format;
  const std::byte* const* panels;
  const std::byte* const* inputs;
  Prefetcher& prefetcher;
  float* sums;  // [token][kPairOutputs]
};

// Codecs turn column `col` of a line into vector `v` of its rows.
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
    return (Floats)(col == 0 ? pairs << 16 : pairs & 0xffff0000);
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

// Reads the scales at `offset` and moves past them.
template <int kVectors>
TALUS_INLINE void load_scales(const Tile& tile, size_t& offset, Floats (&scales)[kVectors]) {
  const bool wide = tile.format.wide_scales;
  TALUS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const std::byte* const group = tile.panels[v / kPanelVectors] + offset;
    const int part = v % kPanelVectors;
    scales[v] = wide ? load(group + part * sizeof(Floats)) : from_bf16(load<Halves>(group + part * sizeof(Halves)));
  }
  offset += kPanelRows * (wide ? 4 : 2);
}

template <class Codec>
struct FloatKernel {
  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Tile& tile) {
    Floats sums[kRows][kVectors] = {};
    Floats scales[kVectors] = {};
    Prefetcher prefetcher = tile.prefetcher;
    size_t offset = 0;
    for (size_t block = 0, next_group = 0; block < tile.format.blocks; ++block) {
      if (Codec::kScaled && block == next_group) {
        load_scales(tile, offset, scales);
        next_group += tile.format.blocks_per_group;
      }
      prefetcher.advance();
      for (size_t first = block * kBlockCols; first < (block + 1) * kBlockCols; first += Codec::kLineCols) {
        TALUS_UNROLL
        for (int col = 0; col < Codec::kLineCols; ++col) {
          Floats weights[kVectors];
          TALUS_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            weights[v] = Codec::decode(tile.panels[v / kPanelVectors] + offset, col, v % kPanelVectors);
            if constexpr (Codec::kScaled) weights[v] *= scales[v];
          }
          add_outer_product(sums, weights, [&](int t) { return load<float>(tile.inputs[t] + (first + col) * 4); });
          asm volatile("" ::: "memory");  // keeps the next column's loads from taking the accumulators' registers
        }
        offset += kLineBytes;
      }
    }
    store_sums(sums, [&](int t) { return tile.sums + t * kPairOutputs; });
    tile.prefetcher = prefetcher;
  }
};

#ifdef TALUS_BF16_PRODUCTS
struct Bf16Kernel {
  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Tile& tile) {
    constexpr size_t kBlockLines = kBlockCols / 2;
    Floats sums[kRows][kVectors] = {};
    for (size_t line = 0; line < tile.format.blocks * kBlockLines; ++line) {
      if (line % kBlockLines == 0) tile.prefetcher.advance();
      TALUS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const auto weights = load<Words>(tile.panels[v] + line * kLineBytes);
        TALUS_UNROLL
        for (int t = 0; t < kRows; ++t)
          sums[t][v] = dot_bf16(sums[t][v], weights, splat_word(tile.inputs[t] + line * 4));
      }
    }
    store_sums(sums, [&](int t) { return tile.sums + t * kPairOutputs; });
  }
};
#endif

// Sums a block in exact integers, then scales it into float sums, which stay in memory to leave the registers free.
template <int kBits, bool kNarrow>
struct IntegerKernel {
  // The codes of columns 4 * quad to 4 * quad + 3.
  static TALUS_INLINE Words codes(const std::byte* lines, int quad, int v) {
    const auto packed = load<Words>(lines + quad * kBits / 8 * kLineBytes + v * sizeof(Words));
    if constexpr (kBits == 8) return kSignedProducts ? packed ^ 0x80808080 : packed;
    return (quad % 2 == 0 ? packed : packed >> 4) & 0x0f0f0f0f;
  }

  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Tile& tile) {
    const Floats zeros[kRows][kVectors] = {};
    float* const totals = tile.sums;
    store_sums(zeros, [&](int t) { return totals + t * kPairOutputs; });
    Floats scales[kVectors] = {};
    Prefetcher prefetcher = tile.prefetcher;
    const std::byte* const panels[2] = {tile.panels[0], tile.panels[kVectors / kPanelVectors - 1]};
    const std::byte* inputs[kRows];
    TALUS_UNROLL
    for (int t = 0; t < kRows; ++t) inputs[t] = tile.inputs[t];

    size_t offset = 0;
    const size_t end = tile.format.blocks * sizeof(InputBlock);
    for (size_t block = 0, next_group = 0; block < end; block += sizeof(InputBlock)) {
      if (block == next_group) {
        load_scales(tile, offset, scales);
        next_group += tile.format.blocks_per_group * sizeof(InputBlock);
      }
      prefetcher.advance();
      Ints sums[kRows][kVectors];
      TALUS_UNROLL
      for (int t = 0; t < kRows; ++t) {
        TALUS_UNROLL
        for (Ints& sum : sums[t]) sum = (Ints)splat_word(inputs[t] + block + offsetof(InputBlock, initial_sum));
      }
      TALUS_UNROLL
      for (int quad = 0; quad < kBlockCols / 4; ++quad) {
        Words weights[kVectors];
        TALUS_UNROLL
        for (int v = 0; v < kVectors; ++v)
          weights[v] = codes(panels[v / kPanelVectors] + offset, quad, v % kPanelVectors);
        TALUS_UNROLL
        for (int t = 0; t < kRows; ++t) {
          const Words x = splat_word(inputs[t] + block + quad * 4);
          TALUS_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[t][v] = dot<kNarrow>(sums[t][v], weights[v], x);
        }
        asm volatile("" ::: "memory");
      }
      offset += kBits * kLineBytes;
      TALUS_UNROLL
      for (int t = 0; t < kRows; ++t) {
        const Floats input_scale = splat(load<float>(inputs[t] + block + offsetof(InputBlock, scale)));
        TALUS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          float* const total = totals + t * kPairOutputs + v * kLanes;
          const Floats sum = to_floats(kNarrow ? join_sums(sums[t][v]) : sums[t][v]);
          store(total, fma(sum * scales[v], input_scale, load(total)));
        }
      }
    }
    tile.prefetcher = prefetcher;
  }
};

TALUS_INLINE Floats silu(Floats x) { return x / (1 + exp(-x)); }

void write_outputs(const PanelProduct& product, int first, int rows, const float* sums) {
  for (int row = first; row < first + rows; ++row, sums += kPairOutputs) {
    const size_t out_offset = (product.out_rows != nullptr ? product.out_rows[row] : row) * product.out_stride;
    const auto biased = [&](int panel, int col) {
      const Floats sum = load(sums + panel * kPanelRows + col);
      const float* const bias = product.bias[panel];
      return bias != nullptr ? sum + load_first(bias + col, product.widths[panel] - col) : sum;
    };
    for (int panel = 0; panel < (product.epilogue == Epilogue::gate ? 1 : 2); ++panel) {
      for (int col = 0; col < product.widths[panel]; col += kLanes) {
        float* const out = product.out[panel] + out_offset + col;
        const int count = product.widths[panel] - col;
        Floats value = biased(panel, col);
        if (product.epilogue == Epilogue::gate) value = silu(value) * biased(1, col);
        if (product.row_scales != nullptr) value *= product.row_scales[row];
        if (product.epilogue == Epilogue::add) value += load_first(out, count);
        store_first(out, count, value);
      }
    }
  }
}

// With one pass over the weights, they are fetched just ahead of it. With more, the next pair is fetched meanwhile.
Prefetcher plan_prefetches(const PanelProduct& product) {
  constexpr size_t kLeadBytes = 1024;
  const size_t block_bytes = product.format->bytes / product.format->blocks;
  if (product.rows <= kPairRows) return {{product.panels[0], product.panels[1]}, kLeadBytes, block_bytes};
  if (product.upcoming[0] == nullptr) return {};
  const size_t passes = (product.rows + kTileRows - 1) / kTileRows * (kPairRows < kTileRows ? 2 : 1);
  return {{product.upcoming[0], product.upcoming[1]}, 0, (block_bytes + passes - 1) / passes};
}

template <class Kernel>
void multiply_with(const PanelProduct& product) {
  Prefetcher prefetcher = plan_prefetches(product);
  alignas(kLineBytes) float sums[kTileRows * kPairOutputs];
  for_each_tile(product.rows, [&]<int kRows>(int first, std::integral_constant<int, kRows>) {
    const std::byte* inputs[kRows];
    for (int t = 0; t < kRows; ++t) {
      const int row = product.input_rows != nullptr ? product.input_rows[first + t] : first + t;
      inputs[t] = product.inputs + row * product.input_stride;
    }
    constexpr int kPanels = kRows <= kPairRows ? 2 : 1;
    for (int panel = 0; panel < 2; panel += kPanels) {
      Kernel::template run<kPanels * kPanelVectors, kRows>(
          {*product.format, product.panels + panel, inputs, prefetcher, sums + panel * kPanelRows});
    }
    write_outputs(product, first, kRows, sums);
  });
}

void multiply_floats(const PanelProduct& product) {
  switch (product.format->encoding) {
    case Encoding::f32:
      return multiply_with<FloatKernel<F32Codec>>(product);
    case Encoding::bf16:
      return multiply_with<FloatKernel<Bf16Codec>>(product);
    case Encoding::f16:
      return multiply_with<FloatKernel<F16Codec>>(product);
    case Encoding::fp8:
      return multiply_with<FloatKernel<Fp8Codec>>(product);
    case Encoding::int8:
      return multiply_with<FloatKernel<IntegerCodec<8>>>(product);
    case Encoding::int4:
      return multiply_with<FloatKernel<IntegerCodec<4>>>(product);
  }
}

}  // namespace

void multiply(const PanelProduct& product) {
  switch (product.format->inputs) {
    case InputKind::f32:
      return multiply_floats(product);
    case InputKind::bf16:
#ifdef TALUS_BF16_PRODUCTS
      return multiply_with<Bf16Kernel>(product);
#else
      __builtin_trap();
#endif
    case InputKind::for_int8:
      return multiply_with<IntegerKernel<8, false>>(product);
    case InputKind::for_bounded_int8:
      return multiply_with<IntegerKernel<8, kNarrowSums>>(product);
    case InputKind::for_int4:
      return multiply_with<IntegerKernel<4, kNarrowSums>>(product);
  }
}

}  // namespace talus::cpu::TALUS_ISA
