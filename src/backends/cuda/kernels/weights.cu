#include "backends/cuda/kernels/weight_codes.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {
namespace {

struct EmbedArgs {
  WeightView table;
  Tensor tokens;
  Tensor out;
};

__global__ void embed_kernel(EmbedArgs args) {
  const int row = blockIdx.x;
  const int col = blockIdx.y * blockDim.x + threadIdx.x;
  if (!is_live(args.out.rows, row) || col >= args.out.cols) return;
  const int token = *args.tokens.ints(row);
  args.out.floats(row)[col] = token < 0 ? 0 : weight_at(args.table, token, col);
}

struct QuantizeArgs {
  WeightView from;
  WeightView to;
  size_t first_row;
};

__device__ float nearest_code(float value, float scale, float levels) {
  return scale == 0 ? 0 : fminf(fmaxf(rintf(value / scale), -levels), levels - 1);
}

// Tries scales that put the extreme weight at or near the lowest code, each refitted by least squares.
__device__ float best_scale(const float (&values)[kGroupCols], float levels) {
  float extreme = 0;
#pragma unroll
  for (const float value : values) extreme = fabsf(value) > fabsf(extreme) ? value : extreme;
  float best = extreme / -levels;
  float least_error = INFINITY;
#pragma unroll 1
  for (int step = -3; step <= 3; ++step) {
    const float tried = extreme / -(levels + 0.3f * static_cast<float>(step));
    float cross = 0;
    float squares = 0;
#pragma unroll
    for (const float value : values) {
      const float code = nearest_code(value, tried, levels);
      cross += code * value;
      squares += code * code;
    }
    if (squares == 0) continue;
    const float fitted = cross / squares;
    float error = 0;
#pragma unroll
    for (const float value : values) {
      const float miss = nearest_code(value, fitted, levels) * fitted - value;
      error += miss * miss;
    }
    if (error < least_error) best = fitted;
    least_error = fminf(least_error, error);
  }
  return best;
}

// A thread rounds one group.
template <int kBits>
__global__ void quantize_kernel(QuantizeArgs args) {
  constexpr int kLevels = 1 << (kBits - 1);
  constexpr int kPerWord = 32 / kBits;
  const int group = blockIdx.y * blockDim.x + threadIdx.x;
  if (group >= args.to.groups) return;
  float values[kGroupCols];
#pragma unroll
  for (int i = 0; i < kGroupCols; ++i) values[i] = weight_at(args.from, blockIdx.x, group * kGroupCols + i);
  const float scale = best_scale(values, kLevels);
  const size_t row = args.first_row + blockIdx.x;
  reinterpret_cast<float*>(args.to.scales)[row * args.to.groups + group] = scale;
  uint32_t* const words = reinterpret_cast<uint32_t*>(args.to.data + row * args.to.row_bytes) + group * kBits;
#pragma unroll
  for (int word = 0; word < kBits; ++word) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) {
      const int code = static_cast<int>(nearest_code(values[word * kPerWord + i], scale, kLevels));
      bits |= static_cast<uint32_t>(kBits == 4 ? code + kLevels : code & 255) << i * kBits;
    }
    words[word] = bits;
  }
}

}  // namespace

void enqueue(const EmbedOp& op, Launcher& to) {
  const int threads = threads_for(op.out.cols, 256);
  to.launch(embed_kernel, dim3(op.out.rows.capacity, ceil_div(op.out.cols, threads)), threads,
            {gpu_weight(op.table).view(), op.tokens, op.out});
}

void quantize(const Gpu& gpu, const WeightView& from, const WeightView& to, int index) {
  const int threads = threads_for(to.groups, 128);
  launch_kernel(gpu, to.encoding == Encoding::int8 ? quantize_kernel<8> : quantize_kernel<4>,
                dim3(to.stored_rows, ceil_div(to.groups, threads)), threads,
                QuantizeArgs{from, to, static_cast<size_t>(index) * to.stored_rows});
}

}  // namespace talus::cuda
