#include "backends/cpu/kernels/matmul.h"

// Products of bfloat16 weights and their inputs, both in 16-bit fixed point (see fixed_point.cpp).
#ifdef TALUS_INT16_PRODUCTS
namespace talus::cpu::TALUS_ISA {
namespace {

struct Int16Kernel {
  template <int kVectors, int kRows>
  static __attribute__((noinline)) void run(const Patch& patch) {
    constexpr size_t kStripBytes = kStripCols * sizeof(int16_t);
    constexpr size_t kGroupBytes = kFixedPointGroupStrips * kStripBytes;
    constexpr int kStepLines = 8;
    PatchCursor<kVectors, kRows, kRows * kInt16LeadBytes> cursor(patch);
    const Floats zeros[kRows][kVectors] = {};
    float* const totals = patch.sums;
    store_sums(zeros, [&](int t) { return totals + t * kPairOutputs; });
    Floats scales[kVectors];
    cursor.take_scales(scales);
    const size_t end = cursor.format.strips * kStripBytes;
    for (size_t first = 0, input_scale = end; first < end; input_scale += sizeof(float)) {
      Ints sums[kRows][kVectors] = {};
      const size_t group_end = first + kGroupBytes < end ? first + kGroupBytes : end;
#pragma GCC unroll 1
      do {
        TALUS_UNROLL
        for (int line = 0; line < kStepLines; ++line) {
          cursor.template prefetch<kStepLines, kStripCols / 2 / kStepLines>(line);
          Words weights[kVectors];
          TALUS_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            weights[v] = load<Words>(cursor.weights(v) + line * kLineBytes + v % kPanelVectors * sizeof(Words));
          }
          TALUS_UNROLL
          for (int t = 0; t < kRows; ++t) {
            const Words x = splat_word(cursor.inputs[t] + first + line * 4);
            TALUS_UNROLL
            for (int v = 0; v < kVectors; ++v) sums[t][v] = dot_int16(sums[t][v], weights[v], x);
          }
          hold_back_loads();
        }
        cursor.skip(kStepLines * kLineBytes);
        first += kStepLines * 4;
      } while (first < group_end);
      TALUS_UNROLL
      for (int t = 0; t < kRows; ++t) {
        const auto x_scale = (Floats)splat_word(cursor.inputs[t] + input_scale);
        TALUS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          float* const total = totals + t * kPairOutputs + v * kLanes;
          store(total, fma(to_floats(sums[t][v]) * scales[v], x_scale, load(total)));
        }
      }
    }
    patch.prefetcher = cursor.prefetcher;
  }
};

}  // namespace

void multiply_int16(const PanelProduct& product) { multiply_with<Int16Kernel>(product); }

}  // namespace talus::cpu::TALUS_ISA
#endif
