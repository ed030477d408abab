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

__global__ void add_to_streams_kernel(AddToStreamsOp op) {
  const int row = blockIdx.x;
  if (!is_live(op.streams.rows, row)) return;
  float* const streams = op.streams.floats(row);
  write_columns(streams, op.streams.cols, [&](int col) {
    const float weight = op.gain * activate(Activation::sigmoid, op.logits.floats(row)[col / op.update.cols]);
    return fmaf(weight, op.update.floats(row)[col % op.update.cols], streams[col]);
  });
}

// A block takes one stream of one row.
__global__ void match_streams_kernel(MatchStreamsOp op) {
  const int row = blockIdx.x;
  if (!is_live(op.logits.rows, row)) return;
  const int first = static_cast<int>(blockIdx.y) * op.width();
  float sum = 0;
  for (int col = first + thread_index(); col < first + op.width(); col += thread_count()) {
    sum = fmaf(op.queries.floats(row)[col], op.keys.floats(row)[col], sum);
  }
  sum = block_reduce(sum, Sum());
  if (thread_index() == 0) op.logits.floats(row)[blockIdx.y] = op.logit(sum);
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

void enqueue(const AddToStreamsOp& op, Launcher& to) {
  launch_over_columns(to, add_to_streams_kernel, op.streams.rows, op.streams.cols, op);
}

void enqueue(const MatchStreamsOp& op, Launcher& to) {
  to.launch(match_streams_kernel, dim3(op.logits.rows.capacity, op.logits.cols), threads_for(op.width(), 256), op);
}

}  // namespace talus::cuda
