#include "dialects/json_text.h"

namespace talus {
namespace {

constexpr size_t kKeptTailBytes = 4 << 10;  // enough for a stream's events

}  // namespace

void LazyJson::add_array(size_t size, ElementWriter write) {
  tail_ += '[';
  arrays_.push_back({std::exchange(tail_, "]"), size, std::move(write)});
}

void LazyJson::add_array(std::span<const Token> tokens) {
  add_array(tokens.size(), [tokens](std::string& text, size_t index) { append(text, "{}", tokens[index]); });
}

void LazyJson::add_string(size_t parts, ElementWriter write) {
  ElementWriter without_quotes = [quoted = std::move(write)](std::string& text, size_t index) {
    const size_t start = text.size();
    quoted(text, index);
    text.pop_back();
    text.erase(start, 1);
  };
  tail_ += '"';
  arrays_.push_back({std::exchange(tail_, "\""), parts, std::move(without_quotes), ""});
}

void LazyJson::read(std::string& output, size_t size) {
  for (; !arrays_.empty(); arrays_.pop_front()) {
    Array& array = arrays_.front();
    output += std::exchange(array.before, {});
    for (; array.next < array.size; ++array.next) {
      if (output.size() >= size) return;
      if (array.next > 0) output += array.separator;
      array.write(output, array.next);
    }
  }
  output += tail_;
  tail_.clear();
  if (tail_.capacity() > kKeptTailBytes) tail_.shrink_to_fit();
}

}  // namespace talus
