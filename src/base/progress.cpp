#include "base/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/interrupt.h"
#include "base/log.h"

namespace talus {
namespace {

constexpr std::chrono::milliseconds kFirstBarDelay{1000};
constexpr std::chrono::milliseconds kBarInterval{100};
constexpr std::chrono::milliseconds kProgressLineInterval{10000};
constexpr size_t kBarWidth = 20;

}  // namespace

Progress::Progress(std::string label, size_t total_bytes)
    : label_(std::move(label)), total_bytes_(total_bytes), terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (bar_drawn_) std::fputs("\033[K", stderr);
}

void Progress::advance(size_t bytes) {
  InterruptCheck::poll();
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (done_bytes_ == 0) next_report_ = now + (terminal_ ? kFirstBarDelay : kProgressLineInterval);
  done_bytes_ = std::min(done_bytes_ + bytes, total_bytes_);
  if (now < next_report_) return;
  next_report_ = now + (terminal_ ? kBarInterval : kProgressLineInterval);

  const size_t percent = 100 * done_bytes_ / total_bytes_;
  if (!terminal_) return log_info("{}: {}% of {}", label_, percent, format_bytes(total_bytes_));
  // Line wrapping is off while drawing and the cursor returns to the margin, so the next output replaces the bar.
  const std::string bar =
      fmt::format("\033[?7l[{:<{}}] {:3}% of {}  {}\033[K\033[?7h\r", std::string(percent * kBarWidth / 100, '#'),
                  kBarWidth, percent, format_bytes(total_bytes_), label_);
  std::fputs(bar.c_str(), stderr);
  bar_drawn_ = true;
}

}  // namespace talus
