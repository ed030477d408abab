#include "dialects/batch_results.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/files.h"
#include "base/json.h"
#include "dialects/batch_input.h"

namespace talus {
namespace {

constexpr std::string_view kRecordStart = R"({"id":"batch_req_)";

// An interrupted write leaves the start of a record. After a loss of power, blocks that never reached the disk read as
// NULs, which may also replace a record's start. In a file that has shown no record yet, they may be anything.
bool is_torn_record(std::string_view line, bool follows_record) {
  const size_t hole = line.find('\0');
  if (follows_record && hole != line.npos) return true;
  const std::string_view start = line.substr(0, std::min(hole, kRecordStart.size()));
  return !start.empty() && kRecordStart.starts_with(start);
}

}  // namespace

BatchResults::BatchResults(const std::filesystem::path& path, bool resume)
    : name_("standard output"), file_(stdout, std::fflush) {
  if (path == kStandardStream) {
    if (resume) fail("--resume needs an output file, since standard output cannot be read back");
    return;
  }
  name_ = path.string();
  file_ = {std::fopen(path.c_str(), "ae"), std::fclose};  // "e" keeps child processes from inheriting the lock
  require_written(file_ != nullptr);
  if (!std::filesystem::is_regular_file(path)) return;
  // Any other error means that the file system has no locks, which is no reason to refuse the work.
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("{} is locked: another talus batch is writing to it", name_);
  }
  if (std::filesystem::is_empty(path)) return;
  if (!resume) fail("{} is not empty; pass --resume to go on from its results, or delete it", name_);
  read_earlier(read_file(path));
}

void BatchResults::read_earlier(const std::string& text) {
  std::string successes;
  bool follows_record = false;
  for (const NumberedLine& line : split_lines(std::string_view(text).substr(0, text.find_last_not_of('\0') + 1))) {
    const bool is_json = line.text.find('\0') == line.text.npos && Json::accept(line.text);
    if (!is_json && is_torn_record(line.text, follows_record)) continue;
    const Json record = is_json ? parse_json(line.text) : Json();
    if (!record.contains("response") || !record.contains("error") || !record.contains("custom_id")) {
      fail("{}: line {} is not the result of a batch request", name_, line.number);
    }
    follows_record = true;
    if (!record.at("error").is_null() || !record.at("custom_id").is_string()) continue;
    if (kept_.insert(record.at("custom_id").get<std::string>()).second) successes.append(line.text) += '\n';
  }
  if (successes == text) return;
  const size_t sound_bytes = std::ranges::mismatch(text, successes).in1 - text.begin();
  cleanup_ = {sound_bytes, successes.substr(sound_bytes)};
}

// Cutting comes before appending, so that the file can be resumed wherever this is interrupted.
void BatchResults::drop_failures() {
  if (!cleanup_) return;
  require_written(ftruncate(fileno(file_.get()), static_cast<off_t>(cleanup_->sound_bytes)) == 0);
  append(cleanup_->moved_records);
  require_written(fdatasync(fileno(file_.get())) == 0);
  cleanup_.reset();
}

void BatchResults::write(size_t line, const std::optional<std::string>& custom_id, std::string_view request_id,
                         const ReplyPiece& reply) {
  std::string error = "null";
  if (reply.status != 200) {
    Json details = parse_json(reply.body).at("error");
    details["line"] = line;
    error = dump_json(details);
  }
  append(fmt::format(R"({0}{1}","custom_id":{2},"response":{{"status_code":{3},"request_id":"{1}","body":{4}}},)"
                     "\"error\":{5}}}\n",
                     kRecordStart, request_id, custom_id ? json_string(*custom_id) : "null", reply.status, reply.body,
                     error));
}

void BatchResults::append(std::string_view text) {
  require_written(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size());
  require_written(std::fflush(file_.get()) == 0);
}

void BatchResults::require_written(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", name_, std::generic_category().message(errno));
}

}  // namespace talus
