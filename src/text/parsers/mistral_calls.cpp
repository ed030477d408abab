#include "text/parsers/call_readers.h"

namespace talus::parsers {
namespace {

// What follows [TOOL_CALLS]. Tokenizers before version 11 write a JSON list of calls. Later ones write one call, as
// name[ARGS]{...}, and version 11 puts [CALL_ID] and an id after the name.
class MistralCalls final : public CallReader {
 public:
  explicit MistralCalls(const CallSyntax& syntax) : syntax_(syntax) {}

  Progress step(CallStream& stream) override {
    Cursor& input = stream.input;
    if (state_ == State::name || state_ == State::id) {
      if (!input.read_word(state_ == State::name ? name_ : id_, " \t\r\n[{")) return Progress::waiting;
      return name_.empty() ? Progress::malformed : move_to(State::after_name);
    }
    if (state_ == State::arguments) return read_arguments(stream);
    if (state_ == State::listed_call) return read_listed_call(stream);
    input.skip_space();
    if (input.unread().empty() && !input.has_ended()) return Progress::waiting;
    if (state_ == State::start) {
      const int match = input.match({syntax_.block_open, "["});
      if (match == Cursor::kWait) return Progress::waiting;
      if (match == 0) return Progress::advanced;  // the model may repeat it
      in_list_ = match == 1;
      return in_list_ || input.unread().starts_with('{') ? open_listed_call() : move_to(State::name);
    }
    if (state_ == State::after_listed_call) {
      const int match = input.match({",", "]"});
      if (match == 0) input.drop();
      return match == 0 ? open_listed_call() : match == 1 ? Progress::done : Progress::malformed;
    }
    if (input.unread().starts_with('{')) {
      stream.begin_call(name_);
      return move_to(State::arguments);
    }
    const int match = input.match({syntax_.name_end, "[CALL_ID]"});
    return match < 0 ? stalled(match) : move_to(match == 0 ? State::after_name : State::id);
  }

 private:
  enum class State { start, name, id, after_name, arguments, listed_call, after_listed_call };

  Progress move_to(State next) {
    state_ = next;
    return Progress::advanced;
  }

  Progress read_arguments(CallStream& stream) {
    std::string json;
    const Progress progress = extent_.read(stream.input, json);
    stream.add_arguments(json);
    return progress;
  }

  Progress open_listed_call() {
    listed_call_ = read_json_object_call(syntax_);
    return move_to(State::listed_call);
  }

  Progress read_listed_call(CallStream& stream) {
    const Progress progress = listed_call_->step(stream);
    if (progress != Progress::done || !in_list_) return progress;
    stream.input.drop();
    return move_to(State::after_listed_call);
  }

  const CallSyntax& syntax_;
  State state_ = State::start;
  std::string name_, id_;
  JsonExtent extent_;
  std::unique_ptr<CallReader> listed_call_;
  bool in_list_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_mistral_calls(const CallSyntax& syntax) {
  return std::make_unique<MistralCalls>(syntax);
}

}  // namespace talus::parsers
