#include "backends/cuda/kernels/threads.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {
namespace {

constexpr int kPoolThreads = 128;

// The op's own metadata is a host object.
template <class AnyOp>
struct WithBatch {
  AnyOp op;
  MetadataView batch;
};

__global__ void store_float_row_kernel(WithBatch<StoreFloatRowsOp> args) {
  const int row = blockIdx.x;
  if (row >= args.batch.counts->tokens) return;
  float* const out = args.op.cache.row(args.batch.slot_of_token(args.op.cache, row));
  for (int col = thread_index(); col < args.op.rows.cols; col += thread_count())
    out[col] = args.op.rows.floats(row)[col];
}

// A thread takes one column of one token.
__global__ void pool_kernel(WithBatch<PoolOp> args) {
  const PoolOp& op = args.op;
  const int row = blockIdx.x;
  const int col = blockIdx.y * kPoolThreads + thread_index();
  if (row >= args.batch.counts->tokens || col >= op.out.cols) return;
  const int end = args.batch.positions[row] + 1;
  const int start = (end - 1) / op.length * op.length;
  if (col == 0) *op.starts.ints(row) = start;
  if (end != start + op.length) {
    op.out.floats(row)[col] = 0;
    return;
  }
  float largest = kLowestFloat;
  float total = 0;
  float sum = 0;
  for (int position = op.first_member(start); position < end; ++position) {
    const PoolOp::Member member = op.member(args.batch, row, start, position);
    const float score = member.gates != nullptr ? member.gates[col] + member.bias[col] : 0;
    const float raised = fmaxf(largest, score);
    const float decay = expf(largest - raised);
    const float weight = expf(score - raised);
    total = fmaf(total, decay, weight);
    sum = fmaf(sum, decay, weight * member.values[col]);
    largest = raised;
  }
  op.out.floats(row)[col] = sum / total;
}

}  // namespace

void enqueue(const StoreFloatRowsOp& op, Launcher& to) {
  to.launch(store_float_row_kernel, dim3(op.rows.rows.capacity), threads_for(op.rows.cols, 256),
            {op, op.metadata->device});
}

void enqueue(const PoolOp& op, Launcher& to) {
  to.launch(pool_kernel, dim3(op.out.rows.capacity, ceil_div(op.out.cols, kPoolThreads)), kPoolThreads,
            {op, op.metadata->device});
}

}  // namespace talus::cuda
