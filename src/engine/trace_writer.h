#pragma once

#include <fstream>
#include <span>
#include <string>

#include "base/op_timing.h"

namespace talus {

// Streams ops to a file in Chrome's trace-event format. Its array form may lack the closing bracket, so the file opens
// in Perfetto even if the process is killed.
class TraceWriter {
 public:
  explicit TraceWriter(const std::string& path);
  ~TraceWriter();

  // A full disk ends the trace with a warning, and not the serving.
  void write(std::span<const OpTiming> ops);

 private:
  std::string path_;
  std::ofstream file_;
};

}  // namespace talus
