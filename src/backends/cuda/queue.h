#pragma once

#include "backends/cuda/gpu.h"

namespace talus::cuda {

// The host's side of the stream: copies in and out, and how long the GPU has been busy.
class Queue {
 public:
  explicit Queue(const Gpu& gpu);

  // Goes through a pinned copy, so that the caller may refill `from` while the upload still waits its turn.
  void upload(std::byte* to, const std::byte* from, size_t bytes);
  void download(std::byte* to, const std::byte* from, size_t bytes);

  // Call before queueing kernels. The GPU counts as busy from then until the next wait.
  void begin_work();
  // Waits for the work that has begun.
  double busy_seconds();

 private:
  void drain();

  const Gpu& gpu_;
  PinnedMemory staging_;
  size_t staged_bytes_ = 0;
  Event work_start_ = make_event();
  Event work_end_ = make_event();
  bool working_ = false;
  double busy_seconds_ = 0;
};

}  // namespace talus::cuda
