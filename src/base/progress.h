#pragma once

#include <chrono>
#include <cstddef>
#include <mutex>
#include <string>

namespace talus {

// Reports a long transfer on stderr: a bar on a terminal, else a log line now and then. A quick one prints nothing.
class Progress {
 public:
  Progress(std::string label, size_t total_bytes);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // Thread-safe. The clock starts at the first call. Throws what an InterruptCheck does.
  void advance(size_t bytes);

 private:
  const std::string label_;
  const size_t total_bytes_;
  const bool terminal_;
  std::mutex mutex_;
  size_t done_bytes_ = 0;
  std::chrono::steady_clock::time_point next_report_;
  bool bar_drawn_ = false;
};

}  // namespace talus
