#pragma once

#include "backends/cpu/simd/fold_row.h"
#include "device/ops/rows.h"

namespace talus::cpu::TALUS_ISA {

inline void run_row(const NormOp& op, int row) {
  const int width = op.width;
  const auto size = static_cast<float>(width);
  const float* const weight = op.weight;
  const float* const bias = op.bias;
  for (int first = 0; first < op.in.cols; first += width) {
    const float* const in = op.in.floats(row) + first;
    float* const out = op.out.floats(row) + first;
    const float mean = op.kind == NormKind::layer ? fold_row(in, width, 0, 0, kSame, kAdd) / size : 0;
    const auto square = [mean](Floats x) { return (x - mean) * (x - mean); };
    const float inverse = 1 / __builtin_sqrtf(fold_row(in, width, mean, 0, square, kAdd) / size + op.eps);
    for (int i = 0; i < width; i += kLanes) {
      const int count = width - i;
      const Floats value = (load_first(in + i, count) - mean) * inverse * load_first(weight + i, count);
      store_first(out + i, count, bias != nullptr ? value + load_first(bias + i, count) : value);
    }
  }
}

}  // namespace talus::cpu::TALUS_ISA
