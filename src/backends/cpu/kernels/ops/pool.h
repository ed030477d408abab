#pragma once

#include "backends/cpu/simd/simd.h"
#include "device/ops/pooled_attention.h"

namespace talus::cpu::TALUS_ISA {

constexpr int kPoolVectors = 16;  // of columns at a time, so that a member is looked up once for many

inline void run_row(const StoreFloatRowsOp& op, int row) {
  __builtin_memcpy(op.cache.row(op.metadata->host.slot_of_token(op.cache, row)), op.rows.floats(row),
                   op.rows.row_bytes());
}

inline void pool_columns(const PoolOp& op, int row, int start, int first_col, int cols) {
  const auto for_each_score = [&](auto body) __attribute__((always_inline)) {
    for (int position = op.first_member(start); position < start + op.length; ++position) {
      const PoolOp::Member member = op.member(op.metadata->host, row, start, position);
      for (int v = 0; v * kLanes < cols; ++v) {
        const int col = first_col + v * kLanes;
        const int count = cols - v * kLanes;
        Floats score{};
        if (member.gates != nullptr)
          score = load_first(member.gates + col, count) + load_first(member.bias + col, count);
        body(v, score, load_first(member.values + col, count));
      }
    }
  };
  Floats peaks[kPoolVectors];
  for (Floats& peak : peaks) peak = splat(-kInfinity);
  for_each_score([&](int v, Floats score, Floats /*value*/) { peaks[v] = max(peaks[v], score); });
  Floats totals[kPoolVectors] = {};
  Floats sums[kPoolVectors] = {};
  for_each_score([&](int v, Floats score, Floats value) {
    const Floats weight = exp(score - peaks[v]);
    totals[v] += weight;
    sums[v] = fma(weight, value, sums[v]);
  });
  for (int v = 0; v * kLanes < cols; ++v) {
    store_first(op.out.floats(row) + first_col + v * kLanes, cols - v * kLanes, sums[v] / totals[v]);
  }
}

inline void run_row(const PoolOp& op, int row) {
  const int position = op.metadata->host.positions[row];
  const int start = *op.starts.ints(row) = position - position % op.length;
  if (position + 1 != start + op.length) {
    __builtin_memset(op.out.floats(row), 0, op.out.row_bytes());
    return;
  }
  for (int col = 0; col < op.out.cols; col += kPoolVectors * kLanes) {
    pool_columns(op, row, start, col, min(kPoolVectors * kLanes, op.out.cols - col));
  }
}

}  // namespace talus::cpu::TALUS_ISA
