#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>

#include "dialects/reply.h"

namespace talus {

// The output file of OpenAI's batch API. Each record reaches it at once, so a run that is killed loses only what was
// unfinished. The file is locked against other runs and is never replaced, so it keeps its mode, owner and links.
class BatchResults {
 public:
  // With `resume`, reads the records of earlier runs. Without, refuses a file that has any. It changes none of them.
  BatchResults(const std::filesystem::path& path, bool resume);

  // For messages.
  const std::string& name() const { return name_; }
  // Whether an earlier run answered the request.
  bool has(const std::string& custom_id) const { return kept_.contains(custom_id); }

  // Leaves one successful record for each request that has any. This comes before the first write().
  void drop_failures();
  void write(size_t line, const std::optional<std::string>& custom_id, std::string_view request_id,
             const ReplyPiece& reply);

 private:
  // The change that drop_failures() makes.
  struct Cleanup {
    size_t sound_bytes = 0;     // at the start of the file, which stay where they are
    std::string moved_records;  // the successes that come after those
  };

  void read_earlier(const std::string& text);
  void append(std::string_view text);
  void require_written(bool succeeded) const;

  std::string name_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::unordered_set<std::string> kept_;
  std::optional<Cleanup> cleanup_;
};

}  // namespace talus
