#include <optional>

#include "text/chat/conversation.h"
#include "text/parsers/call_readers.h"

namespace talus::parsers {
namespace {

// {"name": ..., "arguments" or "parameters": ...}, with its members in any order.
class JsonObjectCall final : public CallReader {
 public:
  // With no marker before it, an object that has only a name is more likely an answer than a call.
  explicit JsonObjectCall(const CallSyntax& syntax) : needs_arguments_(syntax.starts_open) {}

  Progress step(CallStream& stream) override {
    Cursor& input = stream.input;
    if (state_ == State::key || state_ == State::value) return read_json(stream);
    input.skip_space();
    if (input.unread().empty() && !input.has_ended()) return Progress::waiting;
    if (state_ == State::before_key) {
      state_ = State::key;
      return input.unread().starts_with('"') ? Progress::advanced : Progress::malformed;
    }
    if (state_ == State::before_value) {
      state_ = State::value;
      streaming_ = is_arguments() && !name_.empty() && input.unread().starts_with('{');
      if (streaming_) begin(stream);
      return Progress::advanced;
    }
    if (state_ == State::after_value && input.match({"}"}) == 0) return close(stream);
    if (input.match({state_ == State::start ? "{" : state_ == State::after_key ? ":" : ","}) != 0) {
      return Progress::malformed;
    }
    state_ = state_ == State::after_key ? State::before_value : State::before_key;
    return Progress::advanced;
  }

 private:
  enum class State { start, before_key, key, after_key, before_value, value, after_value };

  bool is_arguments() const { return !begun_ && (key_ == "\"arguments\"" || key_ == "\"parameters\""); }

  void begin(CallStream& stream) {
    stream.begin_call(name_);
    begun_ = true;
  }

  Progress read_json(CallStream& stream) {
    const Progress progress = extent_.read(stream.input, text_);
    if (streaming_) stream.add_arguments(std::exchange(text_, {}));
    if (progress != Progress::done) return progress;
    if (state_ == State::key) {
      key_ = text_;
    } else if (!streaming_ && !keep_value()) {
      return Progress::malformed;
    }
    state_ = state_ == State::key ? State::after_key : State::after_value;
    streaming_ = false;
    text_.clear();
    return Progress::advanced;
  }

  bool keep_value() {
    if (!is_arguments() && key_ != "\"name\"") return true;
    const jinja::Value value = chat::try_parse_value(text_);
    if (is_arguments()) {
      // Some models write the arguments as a string that holds JSON, as the API does.
      arguments_ = value.is_text() ? value.text() : value.is(jinja::Type::none) ? "{}" : text_;
      return arguments_->starts_with('{');
    }
    if (value.is_text()) name_ = value.text();
    return !name_.empty();
  }

  Progress close(CallStream& stream) {
    if (begun_) return Progress::done;
    if (name_.empty() || (needs_arguments_ && !arguments_)) return Progress::malformed;
    begin(stream);
    stream.add_arguments(arguments_.value_or("{}"));
    return Progress::done;
  }

  const bool needs_arguments_;
  State state_ = State::start;
  JsonExtent extent_;
  std::string text_;  // the key or value being read
  std::string key_;   // with its quotes
  std::string name_;
  std::optional<std::string> arguments_;  // those that could not be streamed
  bool begun_ = false;
  bool streaming_ = false;
};

}  // namespace

Progress JsonExtent::read(Cursor& input, std::string& text) {
  const std::string_view unread = input.unread();
  const auto stop = [&](size_t bytes, Progress progress) {
    text += input.read(bytes);
    return progress;
  };
  for (size_t at = 0; at < unread.size(); ++at) {
    const char next = unread[at];
    if (in_string_) {
      in_string_ = escaped_ || next != '"';
      escaped_ = !escaped_ && next == '\\';
      if (!in_string_ && depth_ == 0) return stop(at + 1, Progress::done);
    } else if (next == '"') {
      in_string_ = true;
    } else if (next == '{' || next == '[') {
      ++depth_;
    } else if (next == '<' || next == '`') {
      return stop(at, Progress::malformed);  // a marker, with brackets still open
    } else if (depth_ == 0 && (next == ',' || next == '}' || next == ']')) {
      return stop(at, Progress::done);  // the end of a number or a word
    } else if ((next == '}' || next == ']') && --depth_ == 0) {
      return stop(at + 1, Progress::done);
    }
  }
  return stop(unread.size(), input.has_ended() ? Progress::malformed : Progress::waiting);
}

std::unique_ptr<CallReader> read_json_object_call(const CallSyntax& syntax) {
  return std::make_unique<JsonObjectCall>(syntax);
}

}  // namespace talus::parsers
