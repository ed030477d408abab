#include "backends/cpu/thread_team.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <system_error>

#include "base/error.h"
#include "base/host.h"

namespace talus::cpu {
namespace {

// Long enough to span the host's work between two steps.
constexpr std::chrono::milliseconds kSpinBeforeSleep{2};
// Some tens of microseconds: a longer wait means that a thread has lost its core, perhaps to this one.
constexpr int kSpinsBeforeYield = 1000;

}  // namespace

void ThreadTeam::relax(int spins) {
  if (spins >= kSpinsBeforeYield) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

void ThreadTeam::sleep_while(const std::atomic<uint32_t>& word, uint32_t value) {
  while (word.load(std::memory_order_acquire) == value) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

void ThreadTeam::wake_all(const std::atomic<uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

ThreadTeam::ThreadTeam(int size)
    : size_(size), crowded_(size > usable_cores()), claims_(2 * static_cast<size_t>(size)) {
  try {
    for (int thread = 1; thread < size; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    start(nullptr);
    fail("cannot start {} compute threads: {}; lower --threads", size, error.what());
  }
}

ThreadTeam::~ThreadTeam() { start(nullptr); }

void ThreadTeam::start(Entry entry) {
  entry_ = entry;
  ++runs_;
  if (crowded_) return wake_all(runs_);
  runs_.notify_all();
}

void ThreadTeam::run(Entry entry, const void* context) {
  context_ = context;
  start(entry);
  take_part(0);
}

void ThreadTeam::take_part(int thread) {
  entry_(context_, thread);
  barrier(thread, [] { return false; });
}

void ThreadTeam::serve(int thread) {
  for (uint32_t seen = 0;; ++seen) {
    if (crowded_) sleep_while(runs_, seen);
    const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
    for (int spins = 0; runs_.load(std::memory_order_acquire) == seen; ++spins) {
      if (spins >= kSpinsBeforeYield && std::chrono::steady_clock::now() > deadline) runs_.wait(seen);
      relax(spins);
    }
    if (entry_ == nullptr) return;
    take_part(thread);
  }
}

}  // namespace talus::cpu
