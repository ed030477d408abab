#include "text/parsers/harmony.h"

#include <utility>

namespace talus::parsers {
namespace {

constexpr std::string_view kHarmonyStart = "<|start|>", kHarmonyChannel = "<|channel|>",
                           kHarmonyMessage = "<|message|>", kHarmonyEnd = "<|end|>", kHarmonyCall = "<|call|>",
                           kHarmonyReturn = "<|return|>";

// The model was trained with these tools, and may address them though no client can run them.
bool is_built_in_tool(std::string_view recipient) {
  const std::string_view space = recipient.substr(0, recipient.find('.'));
  return space == "python" || space == "browser" || space == "container";
}

}  // namespace

HarmonyPlace harmony_place(std::string_view prompt) {
  const size_t start = prompt.rfind(kHarmonyStart);
  if (start == prompt.npos) return HarmonyPlace::answer;
  const std::string_view message = prompt.substr(start);
  const size_t body = message.find(kHarmonyMessage);
  if (body == message.npos) return HarmonyPlace::header;
  return message.substr(0, body).ends_with("analysis") && message.find(kHarmonyEnd) == message.npos
             ? HarmonyPlace::analysis
             : HarmonyPlace::answer;
}

HarmonySplitter::HarmonySplitter(const OutputFormats& formats, std::string_view prompt)
    : splits_reasoning_(formats.reasoning == ReasoningFormat::harmony),
      splits_calls_(formats.tools == ToolFormat::harmony) {
  const HarmonyPlace place = harmony_place(prompt);
  if (place == HarmonyPlace::header) return;
  if (place == HarmonyPlace::analysis) channel_ = "analysis";
  open_body();
}

std::string HarmonySplitter::push(std::string_view text, bool is_last, OutputDelta& delta) {
  stream_.input.feed(text, is_last);
  for (Progress progress = Progress::advanced; progress == Progress::advanced;) {
    progress = state_ == State::body ? read_body() : state_ == State::header_word ? read_header_word() : read_header();
  }
  std::string answer = std::exchange(stream_.output.content, {});
  delta.append(std::exchange(stream_.output, {}));
  return answer;
}

Progress HarmonySplitter::read_header() {
  Cursor& input = stream_.input;
  input.skip_space();
  if (input.unread().empty()) return Progress::waiting;
  enum Marker { start, channel, constrain, message, recipient };
  const int match = input.match({kHarmonyStart, kHarmonyChannel, "<|constrain|>", kHarmonyMessage, "to=", kHarmonyEnd,
                                 kHarmonyCall, kHarmonyReturn});
  if (match == Cursor::kWait) return Progress::waiting;
  if (match == Cursor::kNoMatch) {
    const bool is_word = state_ == State::header && input.unread().find_first_of("<{") != 0;
    if (is_word) state_ = State::header_word;
    if (!is_word) open_body();
    return Progress::advanced;
  }
  input.drop();
  state_ = State::header;
  next_word_ = match == channel ? Word::channel : match == constrain ? Word::content_type : Word::other;
  if (match == start) {
    channel_.clear();
    recipient_.clear();
  } else if (match == recipient) {
    word_ = "to=";
    state_ = State::header_word;
  } else if (match >= message) {
    open_body();
    if (match != message) close_body();
  }
  return Progress::advanced;
}

Progress HarmonySplitter::read_header_word() {
  if (!stream_.input.read_word(word_, " \t\r\n<{")) return Progress::waiting;
  const std::string word = std::exchange(word_, {});
  const Word expected = std::exchange(next_word_, Word::other);
  state_ = State::header;
  if (word.starts_with("to=")) {
    recipient_ = word.substr(3);
  } else if (expected == Word::channel) {
    channel_ = word;
  } else if (expected == Word::other && recipient_.empty() && word != "assistant" && word != "json") {
    open_body();  // <|message|> is missing, and the word is still held
    return Progress::advanced;
  }
  stream_.input.drop();
  return Progress::advanced;
}

void HarmonySplitter::open_body() {
  constexpr std::string_view kNamespace = "functions.";
  const std::string name = recipient_.substr(recipient_.starts_with(kNamespace) ? kNamespace.size() : 0);
  const bool is_built_in = is_built_in_tool(recipient_);
  const bool is_call = !name.empty() && !is_built_in && recipient_ != "assistant";
  if (is_call && splits_calls_) {
    body_ = Body::arguments;
    stream_.begin_call(name);
  } else {
    const bool is_reasoning = is_built_in || channel_.starts_with("analysis");
    body_ = is_reasoning && splits_reasoning_ ? Body::reasoning : Body::answer;
  }
  state_ = State::body;
  body_has_text_ = false;
}

Progress HarmonySplitter::read_body() {
  Cursor& input = stream_.input;
  const Cursor::Markers ends = {kHarmonyStart, kHarmonyChannel, kHarmonyEnd, kHarmonyCall, kHarmonyReturn};
  input.read_until(ends);
  add_to_body(input.release());
  const int match = input.match(ends);
  if (match == Cursor::kWait) return Progress::waiting;
  input.drop();
  close_body();
  if (match == 0 || match == 1) state_ = State::header;
  if (match == 1) next_word_ = Word::channel;
  return Progress::advanced;
}

void HarmonySplitter::add_to_body(const std::string& text) {
  if (text.empty()) return;
  const bool is_first = !std::exchange(body_has_text_, true);
  if (body_ == Body::arguments) return stream_.add_arguments(text);
  std::string& field = body_ == Body::answer ? stream_.output.content : stream_.output.reasoning;
  // As in vLLM, a line break separates two messages of one kind.
  if (std::exchange(body_ == Body::answer ? has_answer_ : has_reasoning_, true) && is_first) field += '\n';
  field += text;
}

void HarmonySplitter::close_body() {
  if (body_ == Body::arguments && !body_has_text_) stream_.add_arguments("{}");
  channel_.clear();
  recipient_.clear();
  state_ = State::between_messages;
}

}  // namespace talus::parsers
