#include "base/blockers.h"

#include <algorithm>

#include "base/error.h"

namespace talus {

bool Blockers::check(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    // Two checks may stumble on the same damaged file.
    if (std::ranges::find(messages_, error.what()) == messages_.end()) messages_.emplace_back(error.what());
    return false;
  }
}

void Blockers::refuse_any() const {
  if (messages_.empty()) return;
  if (messages_.size() == 1) throw Error(messages_.front());
  std::string line = fmt::format("{} problems:", messages_.size());
  for (size_t i = 0; i < messages_.size(); ++i) line += fmt::format(" ({}) {}.", i + 1, messages_[i]);
  throw Error(line);
}

}  // namespace talus
