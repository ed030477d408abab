#pragma once

#include "backends/cpu/simd/simd.h"
#include "device/ops/elementwise.h"

namespace talus::cpu::TALUS_ISA {

// Serves every elementwise op. The op is a copy, so that the stores cannot force its fields to be read again.
template <IsElementwise AnyOp>
void run_row(AnyOp op, int row) {
  const float* const in = op.in.floats(row);
  const float* const other = op.other.data != nullptr ? op.other.floats(row) : in;
  float* const out = op.out.floats(row);
  for (int col = 0; col < op.out.cols; col += kLanes) {
    const int count = op.out.cols - col;
    store_first(out + col, count,
                op.template apply<VectorMath>(load_first(in + col, count), load_first(other + col, count)));
  }
}

}  // namespace talus::cpu::TALUS_ISA
