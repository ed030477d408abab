#include "dialects/json_text.h"

namespace talus {

void LazyJson::add_array(size_t size, ElementWriter write) {
  tail_ += '[';
  arrays_.push_back({std::exchange(tail_, "]"), size, std::move(write)});
}

void LazyJson::add_array(std::span<const Token> tokens) {
  add_array(tokens.size(), [tokens](std::string& text, size_t index) { append(text, "{}", tokens[index]); });
}

void LazyJson::read(std::string& output, size_t size) {
  for (; !arrays_.empty(); arrays_.pop_front()) {
    Array& array = arrays_.front();
    output += std::exchange(array.before, {});
    for (; array.next < array.size; ++array.next) {
      if (output.size() >= size) return;
      if (array.next > 0) output += ',';
      array.write(output, array.next);
    }
  }
  output += tail_;
  tail_.clear();
}

}  // namespace talus
