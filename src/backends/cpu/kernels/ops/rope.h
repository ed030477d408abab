#pragma once

#include "backends/cpu/simd/simd.h"
#include "device/ops/rows.h"

namespace talus::cpu::TALUS_ISA {

// `angles` holds a cosine for each pair, then a sine for each.
inline void rotate_neighbours(float* values, const float* angles, int pairs) {
  for (int pair = 0; pair < pairs; ++pair) {
    const float x = values[2 * pair];
    const float y = values[2 * pair + 1];
    values[2 * pair] = x * angles[pair] - y * angles[pairs + pair];
    values[2 * pair + 1] = y * angles[pair] + x * angles[pairs + pair];
  }
}

inline void rotate_halves(float* values, const float* angles, int pairs) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int count = pairs - i;
    const Floats x = load_first(values + i, count);
    const Floats y = load_first(values + pairs + i, count);
    const Floats cos = load_first(angles + i, count);
    const Floats sin = load_first(angles + pairs + i, count);
    store_first(values + i, count, x * cos - y * sin);
    store_first(values + pairs + i, count, y * cos + x * sin);
  }
}

inline void run_row(const RopeOp& op, int row) {
  const auto rotate = op.interleaved ? rotate_neighbours : rotate_halves;
  for (int first = op.offset; first < op.heads.cols; first += op.head_dim) {
    rotate(op.heads.floats(row) + first, op.angles.floats(row), op.angles.cols / 2);
  }
}

}  // namespace talus::cpu::TALUS_ISA
