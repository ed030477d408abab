#include "backends/cuda/kernels/threads.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {
namespace {

__global__ void expand_pools_kernel(ExpandPoolsOp op) {
  const int row = blockIdx.x;
  if (!is_live(op.out.rows, row)) return;
  for (int place = thread_index(); place <= op.pools.cols; place += thread_count()) op.expand(row, place);
}

}  // namespace

void enqueue(const ExpandPoolsOp& op, Launcher& to) {
  to.launch(expand_pools_kernel, dim3(op.out.rows.capacity), threads_for(op.pools.cols + 1, 256), op);
}

}  // namespace talus::cuda
