#include "backends/cuda/kernels/columns.cuh"
#include "backends/cuda/kernels/product.cuh"

namespace talus::cuda {
namespace {

constexpr int kMostProductSplits = 8;

struct StageArgs {
  Tensor in;
  int cols;
  int padded_cols;
  Encoding encoding;
  void* out;
};

// grid.z is the matrix. A thread takes four columns.
__global__ void stage_inputs_kernel(StageArgs args) {
  const int row = blockIdx.x;
  const int col = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
  if (col >= args.padded_cols) return;
  float4 x{0, 0, 0, 0};
  if (is_live(args.in.rows, row) && col < args.cols) {
    const float* const in = args.in.floats(row) + args.in.cols / gridDim.z * blockIdx.z + col;
    const int left = args.cols - col;
    if (left >= 4 && reinterpret_cast<uintptr_t>(in) % sizeof(float4) == 0) {
      x = *reinterpret_cast<const float4*>(in);
    } else {
      x = {in[0], left > 1 ? in[1] : 0, left > 2 ? in[2] : 0, left > 3 ? in[3] : 0};
    }
  }
  const size_t index = ((static_cast<size_t>(row) * gridDim.z + blockIdx.z) * args.padded_cols + col) / 4;
  if (args.encoding == Encoding::f32) {
    static_cast<float4*>(args.out)[index] = x;
  } else if (args.encoding == Encoding::bf16) {
    static_cast<uint2*>(args.out)[index] = {bf16_pair(x.x, x.y), bf16_pair(x.z, x.w)};
  } else {
    static_cast<uint2*>(args.out)[index] = {f16_pair(x.x, x.y), f16_pair(x.z, x.w)};
  }
}

struct EpilogueArgs {
  Product product;
  Tensor sums;  // of every stored row, `splits` times over
  int splits;
};

// Adds up the splits, then applies the bias and the epilogue, to live rows only.
__global__ void epilogue_kernel(EpilogueArgs args) {
  const Product& product = args.product;
  const Epilogue& epilogue = product.epilogue;
  const int row = blockIdx.x;
  if (!is_live(product.out.rows, row)) return;
  const auto sum_of = [&](int col) {
    float sum = args.sums.floats(row)[col];
    for (int split = 1; split < args.splits; ++split)
      sum += args.sums.floats(split * args.sums.rows.capacity + row)[col];
    return product.bias != nullptr ? sum + product.bias[col] : sum;
  };
  float* const out = product.out.floats(row);
  write_columns(out, product.outputs(), [&](int col) {
    const float value =
        epilogue.gated ? apply_gate(epilogue.activation, epilogue.clamp, sum_of(col), sum_of(product.outputs() + col))
                       : activate(epilogue.activation, sum_of(col));
    return epilogue.accumulate ? value + out[col] : value;
  });
}

void enqueue_epilogue(const Product& product, const Tensor& sums, int splits, Launcher& to) {
  launch_over_columns(to, epilogue_kernel, product.out.rows, product.outputs(), {product, sums, splits});
}

// cuBLASLt cannot read a row count from the GPU, so it computes the whole capacity, into scratch.
void enqueue_blas_product(const Product& product, Launcher& to) {
  const WeightView& weight = product.weight;
  const void* const in = stage_inputs(product, weight.encoding, to);
  const Tensor sums = to.take_tensor(product.out.rows, weight.stored_rows);
  if (!to.dry()) {
    to.libraries->blas.multiply(
        {weight.encoding, sums.rows.capacity, weight.stored_rows, weight.padded_cols, sums.stride}, weight.data, in,
        sums.floats(0));
  }
  enqueue_epilogue(product, sums, 1, to);
}

// Splits the columns if the tiles alone would leave multiprocessors idle.
void enqueue_wide_product(const Product& product, Launcher& to) {
  const WeightView& weight = product.weight;
  const Rows rows = product.out.rows;
  const int wanted_tiles = 3 * to.gpu.multiprocessors() / ceil_div(weight.stored_rows, 128);
  const int most_splits = std::clamp(weight.cols / 256, 1, int{kMostProductSplits});
  const int splits = std::clamp(wanted_tiles / ceil_div(rows.capacity, kWideTokens), 1, most_splits);
  // Taken even if unused, since scratch must not shrink as the capacity grows.
  const int room = std::min(wanted_tiles * kWideTokens, most_splits * rows.capacity);
  const Tensor sums = to.take_tensor({room, nullptr}, weight.stored_rows).with_rows(rows);
  if (splits == 1) return enqueue_product(product, false, kWideTokens, to);
  enqueue_product({.weight = weight, .in = product.in, .out = sums, .splits = splits}, false, kWideTokens, to);
  enqueue_epilogue(product, sums, splits, to);
}

}  // namespace

void* stage_inputs(const Product& product, Encoding encoding, Launcher& to) {
  const int capacity = product.in.rows.capacity;
  const int cols = product.weight.padded_cols;
  // Room for float32 whatever the encoding, so that no path for fewer tokens needs more.
  void* const out = to.take<float>(static_cast<size_t>(capacity) * product.matrices * cols);
  const int threads = threads_for(cols / 4, 256);
  to.launch(stage_inputs_kernel, dim3(capacity, ceil_div(cols / 4, threads), product.matrices), threads,
            {product.in, product.weight.cols, cols, encoding, out});
  return out;
}

// The kernels fuse every activation and accumulation, but a gate only within one paired matrix.
bool has_kernel_for(const LinearOp& op) { return !op.epilogue.gated || op.weight->shape().paired; }

void enqueue(const LinearOp& op, Launcher& to) {
  const GpuWeight& weight = gpu_weight(op.weight);
  const Product product{weight.view(), op.in.with_rows(op.out.rows), op.out, op.bias,
                        op.epilogue,   weight.shape().count};
  const Encoding encoding = product.weight.encoding;
  const bool float32 = weight.float32_inputs();
  const int capacity = op.out.rows.capacity;
  // cuBLASLt's bits follow the capacity, so the float32 precision does without it.
  const bool blas_allowed = to.options.precision == Precision::fast && !is_quantized(encoding);
  if (blas_allowed && product.matrices == 1 && capacity > kThinTokens) return enqueue_blas_product(product, to);
  if (float32 || capacity <= 2 * kThinTokens) return enqueue_product(product, float32, kThinTokens, to);
  if (product.matrices > 1) return enqueue_product(product, false, kWideTokens, to);
  enqueue_wide_product(product, to);
}

}  // namespace talus::cuda
