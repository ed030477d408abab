#pragma once

#include "backends/cpu/simd/simd.h"
#include "device/ops/streams.h"

namespace talus::cpu::TALUS_ISA {

inline void run_row(const StreamWeightsOp& op, int row) { op.apply<float>(row); }

inline void run_row(const CollapseStreamsOp& op, int row) {
  const int width = op.out.cols;
  const float* const streams = op.streams.floats(row);
  float* const out = op.out.floats(row);
  with_count<kMaxStreams>(op.weights.cols, [&]<int kStreams>(std::integral_constant<int, kStreams>) {
    Floats weights[kStreams];
    for (int i = 0; i < kStreams; ++i) weights[i] = splat(op.weights.floats(row)[i]);
    for (int col = 0; col < width; col += kLanes) {
      Floats sum{};
      TALUS_UNROLL
      for (int i = 0; i < kStreams; ++i) sum = fma(weights[i], load_first(streams + i * width + col, width - col), sum);
      store_first(out + col, width - col, sum);
    }
  });
}

inline void run_row(const MixStreamsOp& op, int row) {
  const int width = op.update.cols;
  const float* const weights = op.weights.floats(row);
  const float* const update = op.update.floats(row);
  float* const streams = op.streams.floats(row);
  with_count<kMaxStreams>(op.count(), [&]<int kStreams>(std::integral_constant<int, kStreams>) {
    for (int col = 0; col < width; col += kLanes) {
      const int count = width - col;
      Floats sums[kStreams] = {};
      TALUS_UNROLL
      for (int i = 0; i <= kStreams; ++i) {
        const Floats source = load_first((i == 0 ? update : streams + (i - 1) * width) + col, count);
        TALUS_UNROLL
        for (int j = 0; j < kStreams; ++j) sums[j] = fma(splat(weights[i * kStreams + j]), source, sums[j]);
      }
      TALUS_UNROLL
      for (int j = 0; j < kStreams; ++j) store_first(streams + j * width + col, count, sums[j]);
    }
  });
}

inline void run_row(const AddToStreamsOp& op, int row) {
  const int width = op.update.cols;
  const float* const update = op.update.floats(row);
  for (int i = 0; i < op.logits.cols; ++i) {
    const Floats weight = op.gain * activate<VectorMath>(Activation::sigmoid, splat(op.logits.floats(row)[i]));
    float* const stream = op.streams.floats(row) + i * width;
    for (int col = 0; col < width; col += kLanes) {
      const int count = width - col;
      store_first(stream + col, count, fma(weight, load_first(update + col, count), load_first(stream + col, count)));
    }
  }
}

inline void run_row(const MatchStreamsOp& op, int row) {
  const int width = op.width();
  for (int i = 0; i < op.logits.cols; ++i) {
    const float* const query = op.queries.floats(row) + i * width;
    const float* const key = op.keys.floats(row) + i * width;
    Floats sum{};
    for (int col = 0; col < width; col += kLanes) {
      sum = fma(load_first(query + col, width - col), load_first(key + col, width - col), sum);
    }
    op.logits.floats(row)[i] = op.logit(reduce(sum, kAdd)[0]);
  }
}

}  // namespace talus::cpu::TALUS_ISA
