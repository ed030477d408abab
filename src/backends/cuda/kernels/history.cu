#include "backends/cuda/kernels/columns.cuh"

// The kernels that keep a sequence's last rows, and the convolution that reads them.
namespace talus::cuda {
namespace {

struct RememberArgs {
  RememberOp op;
  MetadataView batch;
};

__global__ void remember_kernel(RememberArgs args) {
  const RememberOp& op = args.op;
  const int row = blockIdx.x;
  if (!is_live(op.rows.rows, row)) return;
  const int request = args.batch.request_of[row];
  const int position = args.batch.positions[row];
  // Only the last rows are kept, so no two blocks write the same piece of the ring.
  if (position + op.history.pieces < args.batch.seq_lens[request]) return;
  write_columns(args.batch.piece(op.history, request, position % op.history.pieces), op.rows.cols,
                [&](int col) { return op.rows.floats(row)[col]; });
}

struct ConvArgs {
  CausalConvOp op;
  MetadataView batch;
};

// Taps are added oldest first, whether their rows are new or remembered, so the bits do not depend on the chunking.
__global__ void causal_conv_kernel(ConvArgs args) {
  const CausalConvOp& op = args.op;
  const int row = blockIdx.x;
  if (!is_live(op.out.rows, row)) return;
  const int request = args.batch.request_of[row];
  const int position = args.batch.positions[row];
  float sums[kColsPerThread] = {};
  for (int tap = op.first_tap(position); tap < op.taps; ++tap) {
    const float* const in = op.history.row_at(args.batch, op.in, request, op.position_of_tap(position, tap));
    const float* const weight = op.weight + tap * op.in.cols;
#pragma unroll
    for (int i = 0; i < kColsPerThread; ++i) {
      const int col = own_column(i);
      if (col < op.in.cols) sums[i] = fmaf(__ldg(weight + col), in[col], sums[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kColsPerThread; ++i) {
    if (own_column(i) < op.in.cols) op.out.floats(row)[own_column(i)] = activate(op.activation, sums[i]);
  }
}

}  // namespace

void enqueue(const RememberOp& op, Launcher& to) {
  launch_over_columns(to, remember_kernel, op.rows.rows, op.rows.cols, {op, op.metadata->device});
}

void enqueue(const CausalConvOp& op, Launcher& to) {
  launch_over_columns(to, causal_conv_kernel, op.out.rows, op.in.cols, {op, op.metadata->device});
}

}  // namespace talus::cuda
