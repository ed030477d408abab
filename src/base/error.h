#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace talus {

// A failure whose message is one line, fit to show to the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The fault lies with one request, and the others carry on.
class InvalidRequest : public Error {
 public:
  InvalidRequest(std::string parameter, const std::string& message)
      : Error(message), parameter_(std::move(parameter)) {}

  // The request field at fault; empty if there is no single one.
  const std::string& parameter() const { return parameter_; }

 private:
  std::string parameter_;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void reject(std::string parameter, fmt::format_string<Args...> format, Args&&... args) {
  throw InvalidRequest(std::move(parameter), fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace talus
