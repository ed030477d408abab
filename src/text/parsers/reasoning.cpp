#include "text/parsers/reasoning.h"

namespace talus {

bool starts_in_reasoning(ReasoningFormat format, std::string_view prompt) {
  if (format == ReasoningFormat::none) return false;
  if (prompt.substr(0, prompt.find_last_not_of(parsers::kSpace) + 1).ends_with(kReasoningStart)) return true;
  // A reply that the client began may be partway through its reasoning. A tag in an earlier turn is only text.
  bool in_reply = false;
  for (const std::string_view header : {"<|im_start|>assistant", "<|assistant|>", "<｜Assistant｜>", "]~b]ai"}) {
    const size_t at = prompt.rfind(header);
    if (at == prompt.npos) continue;
    prompt.remove_prefix(at);
    in_reply = true;
  }
  return in_reply && prompt.find(kReasoningStart) != prompt.npos && prompt.find(kReasoningEnd) == prompt.npos;
}

namespace parsers {

ReasoningSplitter::ReasoningSplitter(ReasoningFormat format, std::string_view prompt)
    : state_(format == ReasoningFormat::none ? State::answer : State::start),
      opened_(starts_in_reasoning(format, prompt)),
      stays_in_content_(format == ReasoningFormat::think_tags_in_content) {}

std::string ReasoningSplitter::push(std::string_view text, bool is_last, OutputDelta& delta) {
  cursor_.feed(text, is_last);
  if (state_ == State::start) {
    cursor_.skip_space();
    const int tag = cursor_.match({kReasoningStart});
    if (tag == Cursor::kWait) return {};
    if (tag == 0) cursor_.drop();
    after_tag_ = tag == 0 || opened_;
    state_ = after_tag_ ? State::reasoning : State::answer;
    if (after_tag_) {
      if (stays_in_content_) delta.content += "<think>\n";
      add_reasoning(cursor_.release("\n"), delta);
    }
  }
  if (state_ == State::reasoning) {
    add_reasoning(cursor_.release_until(kReasoningEnd, "\n"), delta);
    if (cursor_.match({kReasoningEnd}) != 0) return {};
    cursor_.drop();
    if (stays_in_content_) delta.content += "\n</think>\n\n";
    state_ = State::answer;
    after_tag_ = true;
  }
  cursor_.read(std::string_view::npos);
  return trimmed(cursor_.release());
}

void ReasoningSplitter::add_reasoning(std::string text, OutputDelta& delta) {
  (stays_in_content_ ? delta.content : delta.reasoning) += trimmed(std::move(text));
}

std::string ReasoningSplitter::trimmed(std::string text) {
  if (after_tag_) text.erase(0, text.find_first_not_of('\n'));
  if (!text.empty()) after_tag_ = false;
  return text;
}

}  // namespace parsers
}  // namespace talus
