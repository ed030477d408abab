#include "server/throughput_log.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "dialects/json_text.h"

namespace talus {
namespace {

constexpr double kReportSeconds = 10;

double percent_of(double part, double whole) { return 100 * part / std::max(whole, 1.0); }

}  // namespace

void ThroughputLog::resume() {
  had_request_ = true;
  if (!std::exchange(timer_set_, true)) http_.after(kReportSeconds, [this] { report(); });
}

void ThroughputLog::report() {
  const EngineStats now = engine_.stats();
  const EngineStats before = std::exchange(reported_, now);
  const bool active = now.steps != before.steps || now.running + now.waiting > 0;
  timer_set_ = std::exchange(had_request_, false) || active;
  if (timer_set_) http_.after(kReportSeconds, [this] { report(); });
  if (!active) return;

  // Worded as vLLM's line, which operators' scripts parse.
  std::string line = fmt::format(
      "Avg prompt throughput: {:.1f} tokens/s, Avg generation throughput: {:.1f} tokens/s, Running: {} reqs, "
      "Waiting: {} reqs, KV cache usage: {:.1f}%, Prefix cache hit rate: {:.1f}%",
      (now.prompt_tokens - before.prompt_tokens) / kReportSeconds,
      (now.generation_tokens - before.generation_tokens) / kReportSeconds, now.running, now.waiting,
      percent_of(now.used_pages, engine_.limits().num_pages),
      percent_of(now.prefix_cache_hits, now.prefix_cache_queries));
  if (const uint64_t drafted = now.draft_tokens - before.draft_tokens; drafted > 0) {
    append(line, ", Draft acceptance rate: {:.1f}%", percent_of(now.accepted_tokens - before.accepted_tokens, drafted));
  }
  log_line(LogLevel::info, line);
}

}  // namespace talus
