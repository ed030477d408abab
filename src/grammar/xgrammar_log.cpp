#include <string>
#include <string_view>

#include "base/error.h"

// The hooks that XGRAMMAR_LOG_CUSTOMIZE asks for.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  constexpr std::string_view kConditionEnd = ") is false: ";
  const size_t condition = message.starts_with("Check failed") ? message.find(kConditionEnd) : message.npos;
  throw talus::Error(condition == message.npos ? message : message.substr(condition + kConditionEnd.size()));
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& /*message*/) {}

}  // namespace xgrammar
