#pragma once

#include <chrono>
#include <functional>

namespace talus {

constexpr std::chrono::milliseconds kInterruptInterval{100};

// While one lives, long waits and transfers on its thread call `check` now and then. It throws to end them.
class InterruptCheck {
 public:
  explicit InterruptCheck(std::function<void()> check);
  InterruptCheck(const InterruptCheck&) = delete;
  ~InterruptCheck();

  // Runs this thread's check, if it has one and kInterruptInterval has passed since the last.
  static void poll();

 private:
  std::function<void()> check_;
  InterruptCheck* outer_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace talus
