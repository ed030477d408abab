#include "backends/cuda/kernels/cache_rows.cuh"
#include "backends/cuda/kernels/ranking.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {
namespace {

constexpr int kScoreThreads = 128;
constexpr int kHeadTiles = 8;  // of 8 heads, summed at a time
// Scores are kept for a band of tokens at a time. For a whole batch they could take gigabytes.
constexpr size_t kMostScores = size_t{1} << 25;

// grid.x is a token of the band. In the scoring kernels, grid.y shares out its keys.
struct SelectArgs {
  MetadataView batch;
  CacheLayout cache;
  int dim;
  Tensor queries;
  Tensor head_weights;
  Tensor selection;
  Tensor scores;
  int first_token;

  __device__ int token() const { return first_token + static_cast<int>(blockIdx.x); }
  __device__ int key_count() const {
    return token() < batch.counts->tokens ? batch.whole_pools(cache.storage, token()) : 0;
  }
  __device__ const std::byte* key_row(int position) const {
    return cache.row(batch.pool_slot(cache.storage, batch.request_of[token()], position), 0);
  }
  // Of a query in shared memory. An odd number of 64-byte runs keeps neighbouring heads in different banks.
  constexpr int query_units() const { return (ceil_div(dim, 32) | 1) * 4; }
};

__global__ void float32_scores_kernel(SelectArgs args) {
  const int keys = args.key_count();
  if (keys <= args.selection.cols) return;
  for (int position = blockIdx.y * kScoreThreads + thread_index(); position < keys;
       position += gridDim.y * kScoreThreads) {
    const auto* const key = reinterpret_cast<const float*>(args.key_row(position));
    float score = 0;
    for (int head = 0; head < args.head_weights.cols; ++head) {
      const float* const query = args.queries.floats(args.token()) + head * args.dim;
      float product = 0;
      for (int col = 0; col < args.dim; ++col) product = fmaf(query[col], key[col], product);
      score = fmaf(args.head_weights.floats(args.token())[head], fmaxf(product, 0), score);
    }
    args.scores.floats(blockIdx.x)[position] = score;
  }
}

// This lane's part of the scores of two keys, for 8 * kHeadTiles heads. A lane takes whole units of keys and queries.
__device__ void add_head_scores(const SelectArgs& args, const uint4* queries, int first_head, const uint4* low,
                                const uint4* high, float (&scores)[2]) {
  const int heads = args.head_weights.cols;
  float products[kHeadTiles][4] = {};
#pragma unroll 2
  for (int start = 0; start * kUnitCols < args.dim; start += 4) {
    const int unit = start + lane_member();
    const bool stored = unit * kUnitCols < args.dim;
    const uint4 x = stored ? low[unit] : uint4{0, 0, 0, 0};
    const uint4 y = stored ? high[unit] : uint4{0, 0, 0, 0};
    const uint32_t a[2][4] = {{x.x, y.x, x.y, y.y}, {x.z, y.z, x.w, y.w}};
#pragma unroll
    for (int n = 0; n < kHeadTiles; ++n) {
      if (first_head + 8 * n >= heads) continue;
      const uint4 b = queries[(first_head + 8 * n + lane_group()) * args.query_units() + unit];
      mma<false>(products[n], a[0], b.x, b.y);
      mma<false>(products[n], a[1], b.z, b.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * kHeadTiles; ++i) {
    const int head = first_head + i / 2 * 8 + 2 * lane_member() + i % 2;
    if (head >= heads) continue;
    const float weight = args.head_weights.floats(args.token())[head];
    scores[0] = fmaf(weight, fmaxf(products[i / 2][i % 2], 0), scores[0]);
    scores[1] = fmaf(weight, fmaxf(products[i / 2][2 + i % 2], 0), scores[1]);
  }
}

// A warp scores 16 keys at a time.
__global__ void __launch_bounds__(kScoreThreads) f16_scores_kernel(SelectArgs args) {
  constexpr int kBlockKeys = 16 * kScoreThreads / kWarp;
  const int keys = args.key_count();
  const int first_key = blockIdx.y * kBlockKeys;
  if (keys <= args.selection.cols || first_key >= keys) return;
  const int heads = args.head_weights.cols;
  const int units = args.query_units();
  uint4* const queries = shared_memory<uint4>();
  for (int i = thread_index(); i < round_up(heads, 8) * units; i += kScoreThreads) {
    const int head = i / units;
    queries[i] = head < heads ? PaddedRow{args.queries.floats(args.token()) + head * args.dim, args.dim}.unit(i % units)
                              : uint4{0, 0, 0, 0};
  }
  __syncthreads();
  for (int start = first_key + 16 * warp_index(); start < keys; start += gridDim.y * kBlockKeys) {
    const int position = start + lane_group();
    const auto* const low = reinterpret_cast<const uint4*>(args.key_row(min(position, keys - 1)));
    const auto* const high = reinterpret_cast<const uint4*>(args.key_row(min(position + 8, keys - 1)));
    float scores[2] = {};
    for (int head = 0; head < heads; head += 8 * kHeadTiles) add_head_scores(args, queries, head, low, high, scores);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float score = warp_reduce<4>(scores[half], Sum());
      if (lane_member() == 0 && position + 8 * half < keys) args.scores.floats(blockIdx.x)[position + 8 * half] = score;
    }
  }
}

__global__ void __launch_bounds__(1024) top_positions_kernel(SelectArgs args) {
  if (args.token() >= args.batch.counts->tokens) return;
  const int keys = args.key_count();
  list_best(args.scores.floats(blockIdx.x), keys, args.selection.cols, args.selection.ints(args.token()));
}

}  // namespace

void enqueue(const SelectOp& op, Launcher& to) {
  const int capacity = op.selection.rows.capacity;
  const int longest = ceil_div(op.metadata->max_sequence_length, op.cache.pool);
  const int band = static_cast<int>(std::clamp<size_t>(kMostScores / longest, 1, capacity));
  SelectArgs args{op.metadata->device,
                  layout_of(op.cache, to.options),
                  op.cache.dim,
                  op.queries,
                  op.head_weights,
                  op.selection,
                  to.take_tensor({band, nullptr}, longest),
                  0};
  for (; args.first_token < capacity; args.first_token += band) {
    const int tokens = std::min(band, capacity - args.first_token);
    const dim3 grid(tokens, std::min(ceil_div(8 * to.gpu.multiprocessors(), tokens), ceil_div(longest, 256)));
    if (args.cache.format == CacheFormat::f32) {
      to.launch(float32_scores_kernel, grid, kScoreThreads, args);
    } else {
      to.launch(f16_scores_kernel, grid, kScoreThreads, args,
                sizeof(uint4) * round_up(op.head_weights.cols, 8) * args.query_units());
    }
    to.launch(top_positions_kernel, dim3(tokens), threads_for(ceil_div(longest, 8), 1024), args);
  }
}

}  // namespace talus::cuda
