#include "engine/stop_strings.h"

#include <algorithm>

namespace talus {

StopString::StopString(std::string text) : text_(std::move(text)), borders_(text_.size() + 1) {
  for (size_t length = 2; length <= text_.size(); ++length) {
    borders_[length] = advance(borders_[length - 1], text_[length - 1]);
  }
}

int StopString::advance(int matched, char byte) const {
  while (matched > 0 && (matched == std::ssize(text_) || text_[matched] != byte)) matched = borders_[matched];
  return text_[matched] == byte ? matched + 1 : 0;
}

StopFilter::StopFilter(const std::vector<StopString>& stops, bool include_stop)
    : stops_(&stops), include_stop_(include_stop), matched_(stops.size()) {}

const std::string* StopFilter::push(std::string_view text, bool may_stop, std::string& out) {
  for (const char byte : text) {
    held_ += byte;
    const std::string* longest = nullptr;
    for (size_t i = 0; i < matched_.size(); ++i) {
      const StopString& stop = (*stops_)[i];
      matched_[i] = stop.advance(matched_[i], byte);
      const bool complete = may_stop && matched_[i] == std::ssize(stop.text());
      if (complete && (longest == nullptr || stop.text().size() > longest->size())) longest = &stop.text();
    }
    if (longest == nullptr) continue;
    if (!include_stop_) held_.resize(held_.size() - longest->size());
    flush(out);
    return longest;
  }
  const size_t safe = held_.size() - (include_stop_ || matched_.empty() ? 0 : std::ranges::max(matched_));
  out.append(held_, 0, safe);
  held_.erase(0, safe);
  return nullptr;
}

void StopFilter::flush(std::string& out) {
  out += held_;
  held_.clear();
}

}  // namespace talus
