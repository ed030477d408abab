#include "hub/hub_retries.h"

#include <algorithm>
#include <charconv>
#include <thread>

#include "base/interrupt.h"
#include "base/log.h"

namespace talus {
namespace {

constexpr int kMostRetries = 5;
constexpr int kLongestOwnPauseSeconds = 8;
// The hub counts requests in windows of five minutes. A start that waited much longer would look hung.
constexpr std::chrono::seconds kLongestAskedWait{900};

std::optional<int> whole_number(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && number >= 0 ? std::optional(number) : std::nullopt;
}

// `key` is such as ";t=", in a header such as `"resolvers";r=0;t=55`.
std::optional<int> header_parameter(std::string header, std::string_view key) {
  std::erase(header, ' ');
  const size_t found = header.find(key);
  if (found == std::string::npos) return std::nullopt;
  const std::string_view rest = std::string_view(header).substr(found + key.size());
  return whole_number(rest.substr(0, rest.find_first_of(";,")));
}

}  // namespace

// RateLimit gives the requests that remain (r), and the seconds, rounded down, until there are more (t).
std::optional<std::chrono::seconds> asked_wait(const std::string& rate_limit, const std::string& retry_after) {
  const std::optional<int> reset = header_parameter(rate_limit, ";t=");
  if (reset && header_parameter(rate_limit, ";r=") == 0) return std::chrono::seconds(int64_t{*reset} + 1);
  if (const std::optional<int> seconds = whole_number(retry_after)) return std::chrono::seconds(*seconds);
  return std::nullopt;
}

void Retries::wait_after(const TransientError& error) {
  if (made_ == kMostRetries) fail("{}, in {} tries", error.what(), made_ + 1);
  const auto pause = error.asked_wait().value_or(std::chrono::seconds(std::min(1 << made_, kLongestOwnPauseSeconds)));
  if (pause > kLongestAskedWait) fail("{}, and asks for a wait of {} s", error.what(), pause.count());
  log_warning("{}; trying again in {} s ({} of {})", error.what(), pause.count(), ++made_, kMostRetries);
  for (const auto due = std::chrono::steady_clock::now() + pause; std::chrono::steady_clock::now() < due;) {
    std::this_thread::sleep_for(kInterruptInterval);
    InterruptCheck::poll();
  }
}

}  // namespace talus
