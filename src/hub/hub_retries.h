#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/error.h"

namespace talus {

// A failure that may pass if the request is repeated.
class TransientError : public Error {
 public:
  enum class Cause { connection, status };

  TransientError(const std::string& message, Cause cause, std::optional<std::chrono::seconds> asked_wait = {})
      : Error(message), cause_(cause), asked_wait_(asked_wait) {}

  Cause cause() const { return cause_; }
  // How long the hub asked its client to stay away.
  std::optional<std::chrono::seconds> asked_wait() const { return asked_wait_; }

 private:
  Cause cause_;
  std::optional<std::chrono::seconds> asked_wait_;
};

// What the values of a response's RateLimit and Retry-After headers ask for. Either may be empty.
std::optional<std::chrono::seconds> asked_wait(const std::string& rate_limit, const std::string& retry_after);

// The pauses between tries of one request, which are huggingface_hub's: five, doubling from one second to eight.
class Retries {
 public:
  // Waits until the next try is due, or throws `error` if there is to be none.
  void wait_after(const TransientError& error);

 private:
  int made_ = 0;
};

}  // namespace talus
