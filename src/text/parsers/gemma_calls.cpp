#include <vector>

#include "text/parsers/call_readers.h"

namespace talus::parsers {
namespace {

// call:name{key:<|"|>text<|"|>,other:[1,{on:true}]}, where keys are bare and strings have no escapes.
class GemmaCall final : public CallReader {
 public:
  GemmaCall(const CallSyntax& syntax, const ToolSchemas& schemas) : syntax_(syntax), schemas_(schemas) {}

  Progress step(CallStream& stream) override {
    Cursor& input = stream.input;
    switch (state_) {
      case State::name:
        return read_name(stream);
      case State::before_item:
        return open_item_or_close(stream);
      case State::key:
        return read_key(stream);
      case State::before_value:
        return open_value(stream);
      case State::string:
        return read_string(stream);
      case State::json_string:
        return read_json_string(stream);
      case State::word:
        return read_word(stream);
      default:
        input.skip_space();
        if (const int match = input.match({syntax_.call_close}); match < 0) return stalled(match);
        return Progress::done;
    }
  }

 private:
  enum class State { name, before_item, key, before_value, string, json_string, word, after_arguments };
  struct Container {
    ArgumentType type;
    bool is_object = true;
    size_t items = 0;
  };

  Progress move_to(State next) {
    state_ = next;
    text_.clear();
    return Progress::advanced;
  }

  Progress read_name(CallStream& stream) {
    if (!stream.input.read_word(text_, " \t\r\n<{")) return Progress::waiting;
    // The model sometimes leaves out the word "call".
    const size_t prefix = text_.starts_with("call:") ? 5 : text_.starts_with(':') ? 1 : 0;
    if (text_.size() == prefix || stream.input.match({"{"}) != 0) return Progress::malformed;
    stream.begin_call(text_.substr(prefix));
    type_ = schemas_.arguments_of(text_.substr(prefix));
    return open_container(stream, true);
  }

  Progress open_container(CallStream& stream, bool is_object) {
    stream.add_arguments(is_object ? "{" : "[");
    open_.push_back({type_, is_object});
    return move_to(State::before_item);
  }

  Progress open_item_or_close(CallStream& stream) {
    Container& container = open_.back();
    const std::string_view closer = container.is_object ? "}" : "]";
    stream.input.skip_space();
    const int match = stream.input.match({",", closer, syntax_.call_close});
    if (match == Cursor::kWait) return Progress::waiting;
    if (match == 0) return Progress::advanced;
    if (match == 1) {
      stream.add_arguments(closer);
      open_.pop_back();
      return move_to(open_.empty() ? State::after_arguments : State::before_item);
    }
    if (match == 2) {  // the model lost count of its brackets
      for (; !open_.empty(); open_.pop_back()) stream.add_arguments(open_.back().is_object ? "}" : "]");
      return Progress::done;
    }
    if (stream.input.unread().empty()) return Progress::malformed;
    if (container.is_object) return move_to(State::key);
    stream.add_arguments(container.items > 0 ? ", " : "");
    type_ = container.type.item(container.items++);
    return move_to(State::before_value);
  }

  Progress read_key(CallStream& stream) {
    Cursor& input = stream.input;
    if (!input.read_word(text_, in_quoted_key_ ? "<" : ":<{}")) return Progress::waiting;
    const int match = input.match({":", syntax_.string_value_open});
    if (match < 0) return stalled(match);
    if (match == 1) {
      in_quoted_key_ = !in_quoted_key_;
      return Progress::advanced;
    }
    text_.erase(text_.find_last_not_of(" \t\r\n\"") + 1).erase(0, text_.find_first_not_of('"'));
    stream.add_arguments((open_.back().items++ > 0 ? ", \"" : "\"") + escape_json(text_) + "\": ");
    type_ = open_.back().type.member(text_);
    return move_to(State::before_value);
  }

  Progress open_value(CallStream& stream) {
    stream.input.skip_space();
    const int match = stream.input.match({"{", "[", syntax_.string_value_open});
    if (match == Cursor::kWait) return Progress::waiting;
    if (match == 0 || match == 1) return open_container(stream, match == 0);
    if (match == Cursor::kNoMatch) {
      return move_to(stream.input.unread().starts_with('"') ? State::json_string : State::word);
    }
    stream.add_arguments(type_.may_be_string() ? "\"" : "");
    return move_to(State::string);
  }

  // It streams, unless the schema wants another type there.
  Progress read_string(CallStream& stream) {
    text_ += stream.input.read_until({syntax_.value_close});
    if (type_.may_be_string()) stream.add_arguments(escape_json(std::exchange(text_, {})));
    if (const int match = stream.input.match({syntax_.value_close}); match < 0) return stalled(match);
    stream.add_arguments(type_.may_be_string() ? "\"" : type_.encode(text_));
    return move_to(State::before_item);
  }

  Progress read_json_string(CallStream& stream) {
    const Progress progress = extent_.read(stream.input, text_);
    stream.add_arguments(std::exchange(text_, {}));
    return progress == Progress::done ? move_to(State::before_item) : progress;
  }

  Progress read_word(CallStream& stream) {
    if (!stream.input.read_word(text_, ",}]<")) return Progress::waiting;
    text_.erase(text_.find_last_not_of(kSpace) + 1);
    // An empty item would leave the reader where it was.
    if (stream.input.unread().empty() || (text_.empty() && !open_.back().is_object)) return Progress::malformed;
    stream.add_arguments(type_.encode(text_));
    return move_to(State::before_item);
  }

  const CallSyntax& syntax_;
  const ToolSchemas& schemas_;
  State state_ = State::name;
  std::vector<Container> open_;
  ArgumentType type_;  // of the value being read
  JsonExtent extent_;
  std::string text_;
  bool in_quoted_key_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_gemma_call(const CallSyntax& syntax, const ToolSchemas& schemas) {
  return std::make_unique<GemmaCall>(syntax, schemas);
}

}  // namespace talus::parsers
