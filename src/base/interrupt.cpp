#include "base/interrupt.h"

#include <utility>

namespace talus {
namespace {

thread_local InterruptCheck* innermost_check = nullptr;

}  // namespace

InterruptCheck::InterruptCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_check, this)) {}

InterruptCheck::~InterruptCheck() { innermost_check = outer_; }

void InterruptCheck::poll() {
  if (innermost_check == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - innermost_check->last_ < kInterruptInterval) return;
  innermost_check->last_ = now;
  innermost_check->check_();
}

}  // namespace talus
