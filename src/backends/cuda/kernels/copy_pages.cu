#include "backends/cuda/kernels/threads.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {
namespace {

// Pages are cut into runs of 16-byte words, so that a few large pages still spread over the whole GPU.
constexpr int kCopyThreads = 256;
constexpr int kWordsPerThread = 4;
constexpr size_t kRunWords = size_t{kCopyThreads} * kWordsPerThread;

constexpr size_t runs_per_page(const CopyPagesOp& op) { return ceil_div(op.page_bytes / sizeof(uint4), kRunWords); }

__global__ void __launch_bounds__(kCopyThreads) copy_pages_kernel(CopyPagesOp op) {
  const size_t page_words = op.page_bytes / sizeof(uint4);
  const size_t runs = runs_per_page(op);
  const size_t items = *op.pairs.rows.live * runs;
  auto* const pool = reinterpret_cast<uint4*>(op.pool.data);
  for (size_t item = blockIdx.x; item < items; item += gridDim.x) {
    const int32_t* const pages = op.pairs.ints(static_cast<int>(item / runs));
    const uint4* const source = pool + pages[0] * page_words;
    uint4* const target = pool + pages[1] * page_words;
    const size_t first = item % runs * kRunWords + thread_index();
    uint4 words[kWordsPerThread] = {};
#pragma unroll
    for (size_t i = 0; i < kWordsPerThread; ++i) {
      if (first + i * kCopyThreads < page_words) words[i] = source[first + i * kCopyThreads];
    }
#pragma unroll
    for (size_t i = 0; i < kWordsPerThread; ++i) {
      if (first + i * kCopyThreads < page_words) target[first + i * kCopyThreads] = words[i];
    }
  }
}

}  // namespace

void enqueue(const CopyPagesOp& op, Launcher& to) {
  const size_t blocks = std::min<size_t>(op.pairs.rows.capacity * runs_per_page(op), 8 * to.gpu.multiprocessors());
  to.launch(copy_pages_kernel, dim3(blocks), kCopyThreads, op);
}

}  // namespace talus::cuda
