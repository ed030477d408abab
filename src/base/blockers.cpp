#include "base/blockers.h"

#include <algorithm>

#include "base/error.h"

namespace talus {
namespace {

// Keeps its messages apart, so that an outer Blockers makes one list of them and its own.
struct SeveralBlockers : Error {
  SeveralBlockers(const std::string& line, std::vector<std::string> each) : Error(line), messages(std::move(each)) {}
  std::vector<std::string> messages;
};

}  // namespace

bool Blockers::check(const std::function<void()>& action) {
  // Two checks may stumble on the same damaged file.
  const auto keep = [this](const std::string& message) {
    if (std::ranges::find(messages_, message) == messages_.end()) messages_.push_back(message);
  };
  try {
    action();
    return true;
  } catch (const SeveralBlockers& several) {
    std::ranges::for_each(several.messages, keep);
  } catch (const Error& error) {
    keep(error.what());
  }
  return false;
}

void Blockers::refuse_any() const {
  if (messages_.empty()) return;
  if (messages_.size() == 1) throw Error(messages_.front());
  std::string line = fmt::format("{} problems:", messages_.size());
  for (size_t i = 0; i < messages_.size(); ++i) line += fmt::format(" ({}) {}.", i + 1, messages_[i]);
  throw SeveralBlockers(line, messages_);
}

}  // namespace talus
