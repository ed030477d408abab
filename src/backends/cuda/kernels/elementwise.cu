#include "backends/cuda/kernels/columns.cuh"

namespace talus::cuda {
namespace {

template <class AnyOp>
__global__ void elementwise_kernel(AnyOp op) {
  const int row = blockIdx.x;
  if (!is_live(op.out.rows, row)) return;
  write_columns(op.out.floats(row), op.out.cols, [&](int col) {
    const float other = op.other.data != nullptr ? op.other.floats(row)[col] : 0;
    return op.template apply<ScalarMath>(op.in.floats(row)[col], other);
  });
}

__global__ void clear_kernel(ClearOp op) {
  const int row = blockIdx.x;
  if (is_live(op.out.rows, row)) write_columns(op.out.ints(row), op.out.cols, [](int /*col*/) { return 0; });
}

template <class AnyOp>
void enqueue_if_elementwise(const AnyOp& op, Launcher& to) {
  if constexpr (IsElementwise<AnyOp>) launch_over_columns(to, elementwise_kernel<AnyOp>, op.out.rows, op.out.cols, op);
}

}  // namespace

void enqueue_elementwise(const Op& op, Launcher& to) {
  std::visit([&](const auto& typed) { enqueue_if_elementwise(typed, to); }, op);
}

void enqueue(const ClearOp& op, Launcher& to) { launch_over_columns(to, clear_kernel, op.out.rows, op.out.cols, op); }

}  // namespace talus::cuda
