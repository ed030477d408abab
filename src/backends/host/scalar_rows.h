#pragma once

#include <algorithm>

#include "device/ops.h"

// One row of the ops that are too small to gain from SIMD.
namespace talus {

template <class T>
void gather_row(const GatherOp<T>& op, int row) {
  std::copy_n(op.in.row(*op.rows.row(row)), op.out.cols, op.out.row(row));
}

inline void clear_row(const ClearOp& op, int row) { std::fill_n(op.out.row(row), op.out.cols, 0.0f); }

inline void local_ids_row(const LocalIdsOp& op, int row) {
  std::transform(op.in.row(row), op.in.row(row) + op.in.cols, op.out.row(row),
                 [&](int id) { return id >= op.first && id < op.first + op.count ? id - op.first : -1; });
}

void rope_angles_row(const RopeAnglesOp& op, int row);

inline int route_scratch_floats(const RouteOp& op) { return 2 * op.logits.cols + op.groups; }
void route_row(const RouteOp& op, int row, float* scratch);

inline float adjusted_logit(float logit, const LogitAdjustment& adjustment) {
  const float biased = logit + adjustment.bias;
  return (biased > 0 ? biased / adjustment.repetition : biased * adjustment.repetition) - adjustment.subtracted;
}

}  // namespace talus
