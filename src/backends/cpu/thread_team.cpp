#include "backends/cpu/thread_team.h"

#include <chrono>
#include <system_error>

#include "base/error.h"
#include "base/host.h"

namespace talus::cpu {
namespace {

// Long enough to span the host's work between two steps.
constexpr std::chrono::milliseconds kSpinBeforeSleep{2};
// Some tens of microseconds: a longer wait means that a member has lost its core, perhaps to this one.
constexpr int kSpinsBeforeYield = 1000;

}  // namespace

void ThreadTeam::relax(int spins) const {
  if (spins >= spins_before_yield_) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

ThreadTeam::ThreadTeam(int size)
    : size_(size),
      spins_before_yield_(size > usable_cores() ? 0 : kSpinsBeforeYield),
      claims_(2 * static_cast<size_t>(size)) {
  try {
    for (int member = 1; member < size; ++member) threads_.emplace_back([this, member] { serve(member); });
  } catch (const std::system_error& error) {
    dismiss();
    fail("cannot start {} compute threads: {}; lower --threads", size, error.what());
  }
}

ThreadTeam::~ThreadTeam() { dismiss(); }

void ThreadTeam::dismiss() {
  entry_ = nullptr;
  ++runs_;
  runs_.notify_all();
}

void ThreadTeam::run(Entry entry, const void* context) {
  entry_ = entry;
  context_ = context;
  ++runs_;
  runs_.notify_all();
  take_part(0);
}

void ThreadTeam::take_part(int member) {
  entry_(context_, member);
  barrier(member, [] { return false; });
}

void ThreadTeam::serve(int member) {
  for (uint32_t seen = 0;; ++seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
    for (int spins = 0; runs_.load(std::memory_order_acquire) == seen; ++spins) {
      if (spins >= spins_before_yield_ && std::chrono::steady_clock::now() > deadline) runs_.wait(seen);
      relax(spins);
    }
    if (entry_ == nullptr) return;
    take_part(member);
  }
}

}  // namespace talus::cpu
