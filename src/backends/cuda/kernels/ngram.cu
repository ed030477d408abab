#include "backends/cuda/kernels/threads.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {
namespace {

struct NgramIdArgs {
  NgramIdOp op;
  MetadataView batch;
};

__global__ void ngram_id_kernel(NgramIdArgs args) {
  const int row = static_cast<int>(blockIdx.x) * kWarp + thread_index();
  if (row < args.op.id.rows.capacity && is_live(args.op.id.rows, row)) args.op.apply(args.batch, row);
}

}  // namespace

void enqueue(const NgramIdOp& op, Launcher& to) {
  to.launch(ngram_id_kernel, dim3(ceil_div(op.id.rows.capacity, kWarp)), kWarp, {op, op.metadata->device});
}

}  // namespace talus::cuda
