#pragma once

#include <string>
#include <string_view>

#include "text/parsers/cursor.h"
#include "text/parsers/output_parser.h"

namespace talus::parsers {

// Separates a leading block of reasoning from the answer, and drops the newlines next to its tags.
class ReasoningSplitter {
 public:
  ReasoningSplitter(const OutputFormats& formats, std::string_view prompt);

  // Adds the reasoning to `delta`, and returns the text of the answer.
  std::string push(std::string_view text, bool is_last, OutputDelta& delta);
  bool in_reasoning() const { return state_ == State::reasoning || (state_ == State::start && opened_); }

 private:
  enum class State { start, reasoning, answer };

  void add_reasoning(std::string text, OutputDelta& delta);
  // Removes newlines while they follow a tag.
  std::string trimmed(std::string text);

  ReasoningMarkers markers_;
  std::string labelled_start_;
  std::string_view lone_end_;    // may open a reply that has no reasoning
  std::string_view call_start_;  // ends the reasoning too
  Cursor cursor_;
  State state_;
  bool opened_;
  bool stays_in_content_;
  bool after_tag_ = false;
};

}  // namespace talus::parsers
