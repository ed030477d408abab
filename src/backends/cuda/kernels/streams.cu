#include "backends/cuda/kernels/columns.cuh"

namespace talus::cuda {
namespace {

// A thread takes a whole row, since each step of the balancing waits for the one before.
__global__ void stream_weights_kernel(StreamWeightsOp op) {
  const int row = static_cast<int>(blockIdx.x) * kWarp + thread_index();
  if (row < op.weights.rows.capacity && is_live(op.weights.rows, row)) op.apply<float>(row);
}

__global__ void collapse_streams_kernel(CollapseStreamsOp op) {
  const int row = blockIdx.x;
  if (!is_live(op.out.rows, row)) return;
  write_columns(op.out.floats(row), op.out.cols, [&](int col) {
    float sum = 0;
    for (int i = 0; i < op.weights.cols; ++i) {
      sum = fmaf(op.weights.floats(row)[i], op.streams.floats(row)[i * op.out.cols + col], sum);
    }
    return sum;
  });
}

// A thread has the same columns of every stream, so it can work in place.
__global__ void mix_streams_kernel(MixStreamsOp op) {
  const int row = blockIdx.x;
  if (!is_live(op.streams.rows, row)) return;
  const int count = op.count();
  const int width = op.update.cols;
  const float* const weights = op.weights.floats(row);
  for (int index = 0; index < kColsPerThread && own_column(index) < width; ++index) {
    float* const column = op.streams.floats(row) + own_column(index);
    float sums[kMaxStreams] = {};
    for (int i = 0; i <= count; ++i) {
      const float source = i == 0 ? op.update.floats(row)[own_column(index)] : column[(i - 1) * width];
#pragma unroll
      for (int j = 0; j < kMaxStreams; ++j) {
        if (j < count) sums[j] = fmaf(weights[i * count + j], source, sums[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < kMaxStreams; ++j) {
      if (j < count) column[j * width] = sums[j];
    }
  }
}

}  // namespace

void enqueue(const StreamWeightsOp& op, Launcher& to) {
  to.launch(stream_weights_kernel, dim3(ceil_div(op.weights.rows.capacity, kWarp)), kWarp, op);
}

void enqueue(const CollapseStreamsOp& op, Launcher& to) {
  launch_over_columns(to, collapse_streams_kernel, op.out.rows, op.out.cols, op);
}

void enqueue(const MixStreamsOp& op, Launcher& to) {
  launch_over_columns(to, mix_streams_kernel, op.streams.rows, op.update.cols, op);
}

}  // namespace talus::cuda
