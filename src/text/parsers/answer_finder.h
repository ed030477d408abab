#pragma once

#include <string>
#include <string_view>

#include "text/parsers/first_stage.h"

namespace talus {

// Follows a reply token by token up to the start of its answer, which is its first content or tool call. The engine
// uses it to keep stop strings out of the reasoning, and to count that. It reads the text as OutputParser does later.
class AnswerFinder {
 public:
  AnswerFinder(const OutputFormats& formats, std::string_view prompt) : stage_(formats, prompt) {}

  // The two texts of all pieces, joined in order, are the reply. They lag it only while its meaning is undecided.
  struct Piece {
    std::string before_answer;  // reasoning, its markers and the line breaks around them
    std::string answer;
    bool is_reasoning = false;  // whether this token stands between the markers
  };

  // Takes one token's text. Once a piece has had an answer, all later text is answer too, and is not pushed.
  Piece push(std::string_view text);
  // What is still undecided when the reply ends.
  const std::string& held() const { return held_; }

 private:
  parsers::FirstStage stage_;
  std::string held_;
};

}  // namespace talus
