#include "dialects/batch_file.h"

#include <nlohmann/json.hpp>
#include <system_error>

#include "base/files.h"
#include "base/json.h"
#include "base/utf8.h"
#include "dialects/json_text.h"

namespace talus {
namespace {

constexpr std::string_view kRecordStart = R"({"id":"batch_req_)";

void require_written(const std::ofstream& file, const std::filesystem::path& path) {
  if (!file) fail("cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

}  // namespace

std::vector<NumberedLine> split_lines(std::string_view text) {
  text = without_byte_order_mark(text);
  std::vector<NumberedLine> lines;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (line.find_first_not_of(" \t\r") != line.npos) lines.push_back({number, line});
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return lines;
}

BatchResults::BatchResults(std::filesystem::path path, bool resume) : path_(std::move(path)) {
  if (std::filesystem::is_regular_file(path_) && !std::filesystem::is_empty(path_)) {
    if (!resume) fail("{} is not empty; pass --resume to go on from its results, or delete it", path_.string());
    keep_successes();
  }
  file_.open(path_, std::ios::app);
  require_written(file_, path_);
}

void BatchResults::keep_successes() {
  const std::string text = read_file(path_);
  std::string successes;
  for (const NumberedLine& line : split_lines(text)) {
    // An interrupted write leaves the start of a record.
    if (!Json::accept(line.text) && kRecordStart.starts_with(line.text.substr(0, kRecordStart.size()))) continue;
    const Json record = Json::accept(line.text) ? parse_json(line.text) : Json();
    if (!record.contains("response") || !record.contains("error") || !record.contains("custom_id")) {
      fail("{}: line {} is not the result of a batch request", path_.string(), line.number);
    }
    if (!record.at("error").is_null() || !record.at("custom_id").is_string()) continue;
    kept_.insert(record.at("custom_id").get<std::string>());
    successes.append(line.text) += '\n';
  }
  if (successes == text) return;
  const std::filesystem::path partial = path_.string() + ".part";
  std::ofstream file(partial);
  file << successes << std::flush;
  require_written(file, partial);
  std::filesystem::rename(partial, path_);
}

void BatchResults::write(size_t line, const std::optional<std::string>& custom_id, std::string_view request_id,
                         const ReplyPiece& reply) {
  std::string error = "null";
  if (reply.status != 200) {
    Json details = parse_json(reply.body).at("error");
    details["line"] = line;
    error = dump_json(details);
  }
  file_ << fmt::format(R"({0}{1}","custom_id":{2},"response":{{"status_code":{3},"request_id":"{1}","body":{4}}},)"
                       R"("error":{5}}})",
                       kRecordStart, request_id, custom_id ? json_string(*custom_id) : "null", reply.status, reply.body,
                       error)
        << std::endl;
  require_written(file_, path_);
}

}  // namespace talus
