#include "dialects/batch.h"

#include <condition_variable>
#include <limits>
#include <mutex>
#include <numeric>
#include <unordered_map>

#include "base/files.h"
#include "base/log.h"
#include "base/progress.h"
#include "dialects/batch_file.h"
#include "dialects/endpoints.h"
#include "dialects/limits.h"
#include "dialects/random_id.h"

namespace talus {
namespace {

size_t total_size(std::span<const NumberedLine> lines) {
  const auto add_size = [](size_t sum, const NumberedLine& line) { return sum + line.text.size(); };
  return std::accumulate(lines.begin(), lines.end(), size_t{0}, add_size);
}

// Keeps the engine's queue filled from the file, on one thread.
class BatchRun {
 public:
  BatchRun(Service& service, std::span<const NumberedLine> lines, BatchResults& results)
      : service_(service), lines_(lines), results_(results), progress_("Answering requests", total_size(lines)) {}

  void run() {
    const WorkerLimits& limits = service_.engine().limits();
    const int window = 2 * limits.max_num_seqs * limits.replicas;
    for (size_t next = 0; next < lines_.size() || !open_.empty();) {
      const bool has_room = next < lines_.size() && service_.open_choices < window;
      if (has_room) start(next++);
      for (const size_t index : take_woken(!has_room)) advance(index);
    }
  }

  size_t answered = 0;
  size_t failed = 0;

 private:
  struct OpenLine {
    std::optional<std::string> custom_id;
    std::string request_id = random_id();
    std::unique_ptr<Reply> reply;
    ReplyPiece whole;
  };

  void start(size_t index) {
    open_[index].reply = deferred_reply([this, index] { return answer(index); });
    advance(index);
  }

  std::unique_ptr<Reply> answer(size_t index) {
    if (lines_[index].text.size() > kMaxBodyBytes) reject("", "The line is over {}.", format_bytes(kMaxBodyBytes));
    const Fields fields(lines_[index].text);
    OpenLine& line = open_.at(index);
    line.custom_id = fields.string("custom_id");
    if (!line.custom_id) reject("custom_id", "The line needs a 'custom_id'.");
    if (!seen_ids_.insert(*line.custom_id).second) reject("custom_id", "An earlier line has the same 'custom_id'.");
    if (results_.has(*line.custom_id)) return fixed_reply("");
    if (fields.string("method").value_or("POST") != "POST") reject("method", "'method' must be 'POST'.");
    const std::string_view url = fields.string("url").value_or("");
    if (url != "/v1/chat/completions" && url != "/v1/completions") {
      reject("url", "'url' must be '/v1/chat/completions' or '/v1/completions'.");
    }
    const std::optional<Fields> body = fields.object("body");
    if (!body) reject("body", "The line needs a 'body'.");
    if (body->is_set("stream")) reject("stream", "A batch request cannot 'stream'.");
    const ApiCall call{.body = dump_json(*fields.find("body")),
                       .id = line.request_id,
                       .arrival = std::chrono::steady_clock::now(),
                       .wake = [this, index] { wake(index); }};
    return url == "/v1/completions" ? create_completion(service_, call) : create_chat_completion(service_, call);
  }

  void advance(size_t index) {
    const auto found = open_.find(index);
    if (found == open_.end()) return;
    OpenLine& line = found->second;
    ReplyProgress progress = ReplyProgress::more;
    while (progress == ReplyProgress::more) progress = line.reply->advance(line.whole);
    if (progress == ReplyProgress::waiting) return;
    if (const auto fault = service_.engine().fault()) fail("{}", *fault);
    if (!line.whole.body.empty()) {  // else an earlier run answered it
      results_.write(lines_[index].number, line.custom_id, line.request_id, line.whole);
      ++(line.whole.status == 200 ? answered : failed);
    }
    progress_.advance(lines_[index].text.size());
    open_.erase(found);
  }

  void wake(size_t index) {
    const std::lock_guard lock(mutex_);
    woken_.push_back(index);
    has_woken_.notify_one();
  }

  std::vector<size_t> take_woken(bool wait) {
    std::unique_lock lock(mutex_);
    if (wait) has_woken_.wait(lock, [&] { return !woken_.empty(); });
    return std::exchange(woken_, {});
  }

  Service& service_;
  const std::span<const NumberedLine> lines_;
  BatchResults& results_;
  Progress progress_;
  std::unordered_set<std::string> seen_ids_;

  std::mutex mutex_;  // guards woken_
  std::condition_variable has_woken_;
  std::vector<size_t> woken_;
  std::unordered_map<size_t, OpenLine> open_;  // by index in lines_; last, since a reply wakes until it is destroyed
};

}  // namespace

void run_batch(const BatchConfig& config, ServerConfig server_config, const EngineConfig& engine_config) {
  if (config.input.empty() || config.output.empty()) fail("talus batch needs --input-file and --output-file");
  const std::string text = read_file(config.input);
  if (text.substr(0, 4).find('\0') != text.npos) fail("{} is not UTF-8 text; save it as UTF-8", config.input.string());
  const std::vector<NumberedLine> lines = split_lines(text);
  if (lines.empty()) fail("{} has no requests", config.input.string());
  BatchResults results(config.output, config.resume);

  server_config.max_queued_requests = std::numeric_limits<int>::max();
  Service service(std::move(server_config), engine_config);
  const auto [answered, failed] = [&] {
    BatchRun batch(service, lines, results);
    batch.run();
    return std::pair(batch.answered, batch.failed);
  }();
  log_line(failed > 0 ? LogLevel::warning : LogLevel::info,
           fmt::format("{}: {} answered, {} failed, {} kept from before", config.output.string(), answered, failed,
                       lines.size() - answered - failed));
}

}  // namespace talus
