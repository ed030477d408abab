#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "dialects/reply.h"

// The JSON Lines files of OpenAI's batch API.
namespace talus {

struct NumberedLine {
  size_t number = 0;  // from 1
  std::string_view text;
};

// The lines that are not blank.
std::vector<NumberedLine> split_lines(std::string_view text);

// The output file. Each record reaches it at once, so a run that is killed loses only what was unfinished.
class BatchResults {
 public:
  // With `resume`, keeps the file's successful records and drops the others. Without, refuses a file that has any.
  BatchResults(std::filesystem::path path, bool resume);

  // Whether an earlier run answered the request.
  bool has(const std::string& custom_id) const { return kept_.contains(custom_id); }
  void write(size_t line, const std::optional<std::string>& custom_id, std::string_view request_id,
             const ReplyPiece& reply);

 private:
  void keep_successes();

  const std::filesystem::path path_;
  std::unordered_set<std::string> kept_;
  std::ofstream file_;
};

}  // namespace talus
