#include "engine/trace_writer.h"

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/log.h"

namespace talus {

TraceWriter::TraceWriter(const std::string& path) : path_(path), file_(path) {
  if (!file_) fail("cannot write the profile {}: {}", path, std::strerror(errno));
  file_ << R"([{"name":"process_name","ph":"M","pid":1,"args":{"name":"talus"}})";
}

TraceWriter::~TraceWriter() { file_ << "\n]\n"; }

void TraceWriter::write(std::span<const OpTiming> ops) {
  if (!file_) return;
  for (const OpTiming& op : ops) {
    file_ << ",\n"
          << fmt::format(R"({{"name":"{}","ph":"X","pid":1,"tid":1,"ts":{:.3f},"dur":{:.3f},)"
                         R"("args":{{"operations":{:.0f},"bytes":{:.0f}}}}})",
                         op.name, op.start_ns / 1e3, op.duration_ns / 1e3, op.operations, op.bytes);
  }
  if (!file_.flush()) log_warning("the profile {} ends here: {}", path_, std::strerror(errno));
}

}  // namespace talus
