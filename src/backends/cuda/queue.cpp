#include "backends/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/numeric.h"

namespace talus::cuda {
namespace {

constexpr size_t kStagingBytes = 4 << 20;

}  // namespace

Queue::Queue(const Gpu& gpu) : gpu_(gpu), staging_(allocate_pinned(kStagingBytes)) {}

void Queue::upload(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t piece = std::min(bytes - done, kStagingBytes);
    if (staged_bytes_ + piece > kStagingBytes) drain();
    std::byte* const copy = staging_.get() + staged_bytes_;
    std::memcpy(copy, from + done, piece);
    check(cudaMemcpyAsync(to + done, copy, piece, cudaMemcpyHostToDevice, gpu_.stream()), "upload");
    staged_bytes_ += round_up(piece, 256);
  }
}

void Queue::download(std::byte* to, const std::byte* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu_.stream()), "download");
  drain();
}

void Queue::begin_work() {
  if (!std::exchange(working_, true)) gpu_.record(work_start_);
}

double Queue::busy_seconds() {
  if (working_) drain();
  return busy_seconds_;
}

void Queue::drain() {
  if (working_) gpu_.record(work_end_);
  gpu_.wait();
  if (std::exchange(working_, false)) busy_seconds_ += seconds_between(work_start_, work_end_);
  staged_bytes_ = 0;
}

}  // namespace talus::cuda
