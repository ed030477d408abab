#pragma once

#include <fmt/core.h>

#include <deque>
#include <functional>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"
#include "base/token.h"

// Replies are written as text, with no JSON tree in between: that is cheaper by the token and smaller in bulk.
namespace talus {

template <class... Args>
void append(std::string& text, fmt::format_string<Args...> format, Args&&... args) {
  fmt::format_to(std::back_inserter(text), format, std::forward<Args>(args)...);
}

// JSON text whose long arrays are formatted only as they are read, so that it never exists whole.
class LazyJson {
 public:
  // Appends one element. Elements are asked for once each, in order.
  using ElementWriter = std::function<void(std::string& text, size_t index)>;

  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    append(tail_, format, std::forward<Args>(args)...);
  }

  // What these refer to must stay alive until the text has been read.
  void add_array(size_t size, ElementWriter write);
  void add_array(std::span<const Token> tokens);
  // A string in `parts` pieces. The writer appends each as a JSON string of its own, and they are joined.
  void add_string(size_t parts, ElementWriter write);

  bool empty() const { return arrays_.empty() && tail_.empty(); }
  // Moves text from the front to `output`, stopping soon after that has grown to `size`.
  void read(std::string& output, size_t size);

 private:
  struct Array {
    std::string before;
    size_t size = 0;
    ElementWriter write;
    std::string_view separator = ",";
    size_t next = 0;
  };

  std::deque<Array> arrays_;
  std::string tail_;
};

}  // namespace talus
