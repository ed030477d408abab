#pragma once

#include <string>
#include <string_view>

#include "text/parsers/call_readers.h"

namespace talus::parsers {

// Where a prompt leaves off in gpt-oss's format.
enum class HarmonyPlace { header, analysis, answer };
HarmonyPlace harmony_place(std::string_view prompt);

// Splits a reply in gpt-oss's format, which is a series of messages:
//   <|start|>assistant<|channel|>CHANNEL to=RECIPIENT <|constrain|>json<|message|>BODY<|end|>
// The header's parts may come in any order or be missing, and text with no header is the answer. The end of the reply
// closes a message as <|call|> and <|return|> do, so it makes no difference whether those are passed in.
class HarmonySplitter {
 public:
  // What `formats` does not ask to have parsed becomes part of the answer.
  HarmonySplitter(const OutputFormats& formats, std::string_view prompt);

  // Adds the reasoning and the calls to `delta`, and returns the text of the answer.
  std::string push(std::string_view text, bool is_last, OutputDelta& delta);
  bool in_reasoning() const { return state_ == State::body && body_ == Body::reasoning; }
  int call_count() const { return stream_.call_count; }

 private:
  enum class State { between_messages, header, header_word, body };
  enum class Word { other, channel, content_type };
  enum class Body { answer, reasoning, arguments };

  Progress read_header();
  Progress read_header_word();
  Progress read_body();
  void open_body();
  void add_to_body(const std::string& text);
  void close_body();

  bool splits_reasoning_;
  bool splits_calls_;
  CallStream stream_;
  State state_ = State::between_messages;
  std::string channel_, recipient_, word_;
  Word next_word_ = Word::other;
  Body body_ = Body::answer;
  bool body_has_text_ = false;
  bool has_answer_ = false;
  bool has_reasoning_ = false;
};

}  // namespace talus::parsers
