#pragma once

#include <string>
#include <string_view>

#include "text/parsers/cursor.h"
#include "text/parsers/output_parser.h"

namespace talus::parsers {

// Separates a leading <think> block from the answer, and drops the newlines next to its tags.
class ReasoningSplitter {
 public:
  ReasoningSplitter(ReasoningFormat format, std::string_view prompt);

  // Adds the reasoning to `delta`, and returns the text of the answer.
  std::string push(std::string_view text, bool is_last, OutputDelta& delta);

 private:
  enum class State { start, reasoning, answer };

  void add_reasoning(std::string text, OutputDelta& delta);
  // Removes newlines while they follow a tag.
  std::string trimmed(std::string text);

  Cursor cursor_;
  State state_;
  bool opened_;
  bool stays_in_content_;
  bool after_tag_ = false;
};

}  // namespace talus::parsers
