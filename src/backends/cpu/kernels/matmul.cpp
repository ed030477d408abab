#include "backends/cpu/kernels/entry_points.h"

// Every output has one accumulator and takes its columns in ascending order, whatever the tile's shape.
namespace talus::cpu::TALUS_ISA {
namespace {

constexpr int kPairOutputs = 2 * kPanelRows;

// Up to this many tokens, memory sets the pace, and weights are fetched just ahead of their use.
constexpr int kStreamingRows = kPairRows < 2 ? kPairRows : 2;
// The fewer instructions a kernel spends on a line, the further the processor itself runs ahead, and the shorter the
// best lead: 1,024 bytes cost the 16-bit kernel a tenth of its bandwidth.
constexpr size_t kLongLeadBytes = 1024;
constexpr size_t kInt8LeadBytes = 640;
constexpr size_t kInt16LeadBytes = 384;

// With more tokens, this fetches the next pair of panels at the pace of the arithmetic on the current one.
struct Prefetcher {
  const std::byte* streams[2];
  size_t offset;
  size_t goal;
  size_t step;  // bytes of each stream for each block of a tile

  // Goes on by one of `parts` equal parts of a block.
  template <int kLocality>
  TALUS_INLINE void advance(size_t parts) {
    for (goal += step / parts; offset < goal; offset += kLineBytes) {
      __builtin_prefetch(streams[0] + offset, 0, kLocality);
      __builtin_prefetch(streams[1] + offset, 0, kLocality);
    }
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

// A tile's addresses as local values, which a kernel's stores and compiler barriers cannot force it to reload.
template <int kVectors, int kRows, size_t kLeadBytes = kLongLeadBytes>
struct Operands {
  TALUS_INLINE explicit Operands(const Tile& tile) : format(tile.format), prefetcher(tile.prefetcher) {
    TALUS_UNROLL
    for (int panel = 0; panel < kVectors / kPanelVectors; ++panel) panels[panel] = tile.panels[panel];
    TALUS_UNROLL
    for (int t = 0; t < kRows; ++t) inputs[t] = tile.inputs[t];
  }

  // The place reached in the panel that holds vector `v`.
  TALUS_INLINE const std::byte* weights(int v) const { return panels[v / kPanelVectors]; }

  // Called before reading line `line` of the kLines at the place reached, which are 1 / kParts of a block.
  // A burst of prefetches stalls the arithmetic behind it, so the nearer a tile is to memory's pace, the finer they
  // are.
  template <int kLines, int kParts>
  TALUS_INLINE void prefetch(int line) {
    if constexpr (kRows <= kStreamingRows) {
      stream_ahead(line);
    } else if constexpr (kRows <= 4) {
      prefetcher.advance<2>(kParts * kLines);
    } else if (line == 0) {
      prefetcher.advance<3>(kParts);
    }
  }

  TALUS_INLINE void stream_ahead(int line) const {
    TALUS_UNROLL
    for (const std::byte* panel : panels) __builtin_prefetch(panel + line * kLineBytes + kLeadBytes);
  }

  TALUS_INLINE void skip(size_t bytes) {
    TALUS_UNROLL
    for (const std::byte*& panel : panels) panel += bytes;
  }

  TALUS_INLINE void take_scales(Floats (&scales)[kVectors]) {
    TALUS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int part = v % kPanelVectors;
      scales[v] = format.wide_scales ? load(weights(v) + part * sizeof(Floats))
                                     : from_bf16(load<Halves>(weights(v) + part * sizeof(Halves)));
    }
    if constexpr (kRows <= kStreamingRows) stream_ahead(0);
    skip(kPanelRows * (format.wide_scales ? sizeof(float) : sizeof(uint16_t)));
  }

  const PanelFormat format;
  Prefetcher prefetcher;
  const std::byte* panels[kVectors / kPanelVectors];
  const std::byte* inputs[kRows];
};

// Keeps the loads of later columns from being hoisted into the accumulators' registers.
TALUS_INLINE void hold_back_loads() { asm volatile("" ::: "memory"); }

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

template <class Codec>
struct FloatKernel {
  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Tile& tile) {
    constexpr int kStepCols = 8;
    constexpr int kStepLines = kStepCols / Codec::kLineCols;
    Operands<kVectors, kRows> operands(tile);
    Floats sums[kRows][kVectors] = {};
    Floats scales[kVectors] = {};
    for (size_t block = 0, next_group = 0, first = 0; block < operands.format.blocks; ++block) {
      if (Codec::kScaled && block == next_group) {
        operands.take_scales(scales);
        next_group += operands.format.blocks_per_group;
      }
#pragma GCC unroll 1
      for (; first < (block + 1) * kBlockCols; first += kStepCols) {
        TALUS_UNROLL
        for (int col = 0; col < kStepCols; ++col) {
          if (col % Codec::kLineCols == 0)
            operands.template prefetch<kStepLines, kBlockCols / kStepCols>(col / Codec::kLineCols);
          Floats weights[kVectors];
          TALUS_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            const std::byte* const line = operands.weights(v) + col / Codec::kLineCols * kLineBytes;
            weights[v] = Codec::decode(line, col % Codec::kLineCols, v % kPanelVectors);
            if constexpr (Codec::kScaled) weights[v] *= scales[v];
          }
          add_outer_product(sums, weights, [&](int t) { return load<float>(operands.inputs[t] + (first + col) * 4); });
          hold_back_loads();
        }
        operands.skip(kStepLines * kLineBytes);
      }
    }
    store_sums(sums, [&](int t) { return tile.sums + t * kPairOutputs; });
    tile.prefetcher = operands.prefetcher;
  }
};

#ifdef TALUS_BF16_PRODUCTS
struct Bf16Kernel {
  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Tile& tile) {
    constexpr size_t kBlockLines = kBlockCols / 2;
    Operands<kVectors, kRows> operands(tile);
    Floats sums[kRows][kVectors] = {};
    for (size_t line = 0; line < operands.format.blocks * kBlockLines; ++line, operands.skip(kLineBytes)) {
      operands.template prefetch<1, kBlockLines>(0);
      TALUS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const auto weights = load<Words>(operands.weights(v));
        TALUS_UNROLL
        for (int t = 0; t < kRows; ++t)
          sums[t][v] = dot_bf16(sums[t][v], weights, splat_word(operands.inputs[t] + line * 4));
      }
    }
    store_sums(sums, [&](int t) { return tile.sums + t * kPairOutputs; });
    tile.prefetcher = operands.prefetcher;
  }
};
#endif

#ifdef TALUS_INT16_PRODUCTS
struct Int16Kernel {
  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Tile& tile) {
    constexpr size_t kBlockBytes = kBlockCols * sizeof(int16_t);
    constexpr size_t kGroupBytes = kFixedPointBlocks * kBlockBytes;
    constexpr int kStepLines = 8;
    Operands<kVectors, kRows, kRows * kInt16LeadBytes> operands(tile);
    const Floats zeros[kRows][kVectors] = {};
    float* const totals = tile.sums;
    store_sums(zeros, [&](int t) { return totals + t * kPairOutputs; });
    Floats scales[kVectors];
    operands.take_scales(scales);
    const size_t end = operands.format.blocks * kBlockBytes;
    for (size_t first = 0, input_scale = end; first < end; input_scale += sizeof(float)) {
      Ints sums[kRows][kVectors] = {};
      const size_t group_end = first + kGroupBytes < end ? first + kGroupBytes : end;
#pragma GCC unroll 1
      do {
        TALUS_UNROLL
        for (int line = 0; line < kStepLines; ++line) {
          operands.template prefetch<kStepLines, kBlockCols / 2 / kStepLines>(line);
          Words weights[kVectors];
          TALUS_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            weights[v] = load<Words>(operands.weights(v) + line * kLineBytes + v % kPanelVectors * sizeof(Words));
          }
          TALUS_UNROLL
          for (int t = 0; t < kRows; ++t) {
            const Words x = splat_word(operands.inputs[t] + first + line * 4);
            TALUS_UNROLL
            for (int v = 0; v < kVectors; ++v) sums[t][v] = dot_int16(sums[t][v], weights[v], x);
          }
          hold_back_loads();
        }
        operands.skip(kStepLines * kLineBytes);
        first += kStepLines * 4;
      } while (first < group_end);
      TALUS_UNROLL
      for (int t = 0; t < kRows; ++t) {
        const auto x_scale = (Floats)splat_word(operands.inputs[t] + input_scale);
        TALUS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          float* const total = totals + t * kPairOutputs + v * kLanes;
          store(total, fma(to_floats(sums[t][v]) * scales[v], x_scale, load(total)));
        }
      }
    }
    tile.prefetcher = operands.prefetcher;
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

  template <class Sums>
  static TALUS_INLINE Floats scaled(Sums sums, Words input_scale) {
    if constexpr (kNarrow) {
      return to_floats(join_sums(sums, input_scale));
    } else {
      return to_floats(sums) * (Floats)input_scale;
    }
  }

  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Tile& tile) {
    Operands<kVectors, kRows, kBits == 8 ? kInt8LeadBytes : kLongLeadBytes> operands(tile);
    const Floats zeros[kRows][kVectors] = {};
    float* const totals = tile.sums;
    store_sums(zeros, [&](int t) { return totals + t * kPairOutputs; });
    Floats scales[kVectors] = {};
    const size_t end = operands.format.blocks * sizeof(InputBlock);
    for (size_t block = 0, next_group = 0; block < end; block += sizeof(InputBlock)) {
      const auto input_word = [&](int t, size_t offset) { return splat_word(operands.inputs[t] + block + offset); };
      if (block == next_group) {
        operands.take_scales(scales);
        next_group += operands.format.blocks_per_group * sizeof(InputBlock);
      }
      Ints sums[kRows][kVectors];
      TALUS_UNROLL
      for (int quad = 0; quad < kBlockCols / 4; ++quad) {
        if (quad * kBits % 8 == 0) operands.template prefetch<kBits, 1>(quad * kBits / 8);
        Words weights[kVectors];
        TALUS_UNROLL
        for (int v = 0; v < kVectors; ++v) weights[v] = codes(operands.weights(v), quad, v % kPanelVectors);
        TALUS_UNROLL
        for (int t = 0; t < kRows; ++t) {
          const Words x = input_word(t, quad * 4);
          TALUS_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            const Ints before = quad == 0 ? (Ints)input_word(t, offsetof(InputBlock, initial_sum)) : sums[t][v];
            sums[t][v] = dot<kNarrow>(before, weights[v], x);
          }
        }
        hold_back_loads();
      }
      operands.skip(kBits * kLineBytes);
      TALUS_UNROLL
      for (int t = 0; t < kRows; ++t) {
        const auto input_scale = input_word(t, offsetof(InputBlock, scale));
        TALUS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          float* const total = totals + t * kPairOutputs + v * kLanes;
          store(total, fma(scaled(sums[t][v], input_scale), scales[v], load(total)));
        }
      }
    }
    for (int t = 0; kNarrow && t < kRows; ++t) {
      float* const row = totals + t * kPairOutputs;
      TALUS_UNROLL
      for (int v = 0; v < kVectors; ++v)
        store(row + v * kLanes, load(row + v * kLanes) * load<float>(tile.inputs[t] + end));
    }
    tile.prefetcher = operands.prefetcher;
  }
};

TALUS_INLINE float* output_of(const PanelProduct& product, int row, int panel) {
  return product.out[panel] + (product.out_rows != nullptr ? product.out_rows[row] : row) * product.out_stride;
}

// kPlain: both panels are whole, and there is no bias.
template <OutputMode kMode, bool kPlain>
void write_outputs(const PanelProduct& product, int first, int rows, const float* sums) {
  for (int row = first; row < first + rows; ++row, sums += kPairOutputs) {
    TALUS_UNROLL
    for (int v = 0; v < (kMode == OutputMode::gate ? 1 : 2) * kPanelVectors; ++v) {
      const int panel = v / kPanelVectors;
      const int col = v % kPanelVectors * kLanes;
      const int count = kPlain ? kLanes : product.widths[panel] - col;
      if (count <= 0) continue;
      const auto biased = [&](int half) {
        const Floats sum = load(sums + half * kPanelRows + col);
        return kPlain || product.bias[half] == nullptr ? sum : sum + load_first(product.bias[half] + col, count);
      };
      float* const out = output_of(product, row, panel) + col;
      Floats value = biased(panel);
      if constexpr (kMode == OutputMode::gate) value = activate<VectorMath>(product.activation, value) * biased(1);
      if constexpr (kMode == OutputMode::activate) value = activate<VectorMath>(product.activation, value);
      if constexpr (kMode == OutputMode::add) {
        value = load_first(out, count) + (product.row_scales != nullptr ? value * product.row_scales[row] : value);
      }
      store_first(out, count, value);
    }
  }
}

template <bool kPlain>
auto choose_writer(OutputMode mode) {
  if (mode == OutputMode::store) return write_outputs<OutputMode::store, kPlain>;
  if (mode == OutputMode::activate) return write_outputs<OutputMode::activate, kPlain>;
  return mode == OutputMode::add ? write_outputs<OutputMode::add, kPlain> : write_outputs<OutputMode::gate, kPlain>;
}

Prefetcher plan_prefetches(const PanelProduct& product) {
  if (product.upcoming[0] == nullptr || product.rows <= kStreamingRows) return {};
  const size_t block_bytes = product.format->bytes / product.format->blocks;
  const size_t passes = (product.rows + kTileRows - 1) / kTileRows * (kPairRows < kTileRows ? 2 : 1);
  return {{product.upcoming[0], product.upcoming[1]}, 0, 0, (block_bytes + passes - 1) / passes};
}

template <class Kernel>
void multiply_with(const PanelProduct& product) {
  Prefetcher prefetcher = plan_prefetches(product);
  const bool plain = product.widths[1] == kPanelRows && product.bias[0] == nullptr;
  const auto write = plain ? choose_writer<true>(product.mode) : choose_writer<false>(product.mode);
  alignas(kLineBytes) float sums[kTileRows * kPairOutputs];
  for_each_tile(product.rows, [&]<int kRows>(int first, std::integral_constant<int, kRows>) {
    const std::byte* inputs[kRows];
    for (int t = 0; t < kRows; ++t) {
      const int row = product.input_rows != nullptr ? product.input_rows[first + t] : first + t;
      inputs[t] = product.inputs + row * product.input_stride;
      __builtin_prefetch(output_of(product, first + t, 0), 1);
      if (product.mode != OutputMode::gate) __builtin_prefetch(output_of(product, first + t, 1), 1);
    }
    constexpr int kPanels = kRows <= kPairRows ? 2 : 1;
    for (int panel = 0; panel < 2; panel += kPanels) {
      Kernel::template run<kPanels * kPanelVectors, kRows>(
          {*product.format, product.panels + panel, inputs, prefetcher, sums + panel * kPanelRows});
    }
    write(product, first, kRows, sums);
  });
}

// Narrow sums are cheap enough for unpacking to show, so many tokens share one unpacking. The sums are the same.
void multiply_int4(const PanelProduct& product) {
  constexpr int kRowsWorthUnpacking = 48;
  using Kernel = IntegerKernel<4, kNarrowSums>;
  if (!kNarrowSums || product.unpacked == nullptr || product.rows < kRowsWorthUnpacking)
    return multiply_with<Kernel>(product);

  const PanelFormat& format = *product.format;  // its size goes on describing the upcoming panels
  const size_t scale_bytes = kPanelRows * (format.wide_scales ? sizeof(float) : sizeof(uint16_t));
  PanelProduct unpacked = product;
  std::byte* out = product.unpacked;
  for (const std::byte*& panel : unpacked.panels) {
    const std::byte* in = panel;
    panel = out;
    for (int block = 0, next_group = 0; block < format.blocks; ++block, in += 4 * kLineBytes) {
      if (block == next_group) {
        for (size_t i = 0; i < scale_bytes; i += sizeof(Halves), in += sizeof(Halves), out += sizeof(Halves))
          store(out, load<Halves>(in));
        next_group += format.blocks_per_group;
      }
      TALUS_UNROLL
      for (int i = 0; i < 8 * kPanelVectors; ++i, out += sizeof(Words))
        store(out, Kernel::codes(in, i / kPanelVectors, i % kPanelVectors));
    }
  }
  multiply_with<IntegerKernel<8, kNarrowSums>>(unpacked);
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
    case InputKind::int16:
#ifdef TALUS_INT16_PRODUCTS
      return multiply_with<Int16Kernel>(product);
#else
      __builtin_trap();
#endif
    case InputKind::for_int8:
      return multiply_with<IntegerKernel<8, false>>(product);
    case InputKind::for_bounded_int8:
      return multiply_with<IntegerKernel<8, kNarrowSums>>(product);
    case InputKind::for_int4:
      return multiply_int4(product);
  }
}

}  // namespace talus::cpu::TALUS_ISA
