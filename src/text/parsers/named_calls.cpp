#include <array>
#include <optional>

#include "text/parsers/call_readers.h"

namespace talus::parsers {
namespace {

std::string name_in_id(std::string_view id) {
  constexpr std::string_view kNamespace = "functions.";
  if (id.starts_with(kNamespace)) id.remove_prefix(kNamespace.size());
  return std::string(id.substr(0, id.rfind(':')));
}

// A name, then the arguments: as JSON, or as tags that are turned into JSON.
class NamedCall final : public CallReader {
 public:
  NamedCall(const CallSyntax& syntax, const ToolSchemas& schemas) : syntax_(syntax), schemas_(schemas) {
    if (!syntax.values_on_own_lines) return;
    const auto on_new_line = [](std::string_view marker) { return std::string("\n").append(marker); };
    line_ends_ = {on_new_line(syntax.value_close), on_new_line(syntax.key_open), on_new_line(syntax.call_close)};
  }

  Progress step(CallStream& stream) override {
    Cursor& input = stream.input;
    if (state_ != State::name && state_ != State::key && state_ != State::value && state_ != State::json &&
        (state_ != State::before_value || !syntax_.values_on_own_lines)) {
      input.skip_space();
    }
    switch (state_) {
      case State::name:
        if (name_.empty() && syntax_.name_is_id) input.skip_space();
        if (!input.read_word(name_, " \t\r\n<>\"`{")) return Progress::waiting;
        if (syntax_.name_is_id) name_ = name_in_id(name_);
        if (name_.empty()) return Progress::malformed;
        return move_to(syntax_.name_end.empty() ? State::before_argument : State::after_name);
      case State::after_name:
        return pass(input, syntax_.name_end,
                    syntax_.form == CallForm::name_then_json ? State::before_json : State::before_argument);
      case State::before_json:
        if (input.unread().empty() && !input.has_ended()) return Progress::waiting;
        if (!input.unread().starts_with('{')) return Progress::malformed;
        stream.begin_call(name_);
        return move_to(State::json);
      case State::json:
        return read_json(stream);
      case State::after_json:
        if (const int match = input.match({syntax_.call_close, syntax_.block_close}); match < 0) return stalled(match);
        return Progress::done;
      case State::before_argument:
        return open_argument_or_close(stream);
      case State::key:
        if (!input.read_word(key_, syntax_.key_close == ">" ? "<>" : "<\"")) return Progress::waiting;
        return pass(input, syntax_.key_close, State::before_value);
      case State::before_value:
        return open_value(stream);
      default:
        return read_value(stream);
    }
  }

 private:
  enum class State { name, after_name, before_json, json, after_json, before_argument, key, before_value, value };

  Progress move_to(State next) {
    state_ = next;
    return Progress::advanced;
  }

  Progress pass(Cursor& input, std::string_view marker, State next) {
    const int match = input.match({marker});
    return match == 0 ? move_to(next) : stalled(match);
  }

  Progress read_json(CallStream& stream) {
    std::string json;
    const Progress progress = extent_.read(stream.input, json);
    stream.add_arguments(json);
    return progress == Progress::done ? move_to(State::after_json) : progress;
  }

  Progress open_argument_or_close(CallStream& stream) {
    const int match = stream.input.match({syntax_.key_open, syntax_.call_close});
    if (match < 0) return stalled(match);
    if (match == 0) return move_to(State::key);
    if (!begun_) stream.begin_call(name_);
    stream.add_arguments(begun_ ? "}" : "{}");
    return Progress::done;
  }

  Progress open_value(CallStream& stream) {
    const bool padded = syntax_.values_on_own_lines;
    const int match = stream.input.match({padded ? "\n" : syntax_.value_open, syntax_.string_value_open});
    if (match == Cursor::kWait || (match == Cursor::kNoMatch && !padded)) return stalled(match);
    if (!begun_) {
      stream.begin_call(name_);
      arguments_ = schemas_.arguments_of(name_);
    }
    // Where the format marks strings, the mark decides unless the schema rules it out.
    const ArgumentType type = arguments_.member(key_);
    const bool marked_string = match == 1;
    marked_json_ = !marked_string && !syntax_.string_value_open.empty();
    const bool is_string = marked_string ? type.may_be_string() : !marked_json_ && type.is_always_string();
    buffered_type_ = is_string ? std::nullopt : std::optional(type);
    stream.add_arguments((begun_ ? ", \"" : "{\"") + escape_json(key_) + (buffered_type_ ? "\": " : "\": \""));
    begun_ = true;
    return move_to(State::value);
  }

  // A string streams. Any other value waits for its end, which decides whether it is JSON.
  Progress read_value(CallStream& stream) {
    const Cursor::Markers ends = {syntax_.value_close, line_ends_[0], line_ends_[1], line_ends_[2]};
    const std::string_view piece = stream.input.read_until(ends);
    value_ += piece;
    if (!buffered_type_) stream.add_arguments(escape_json(piece));
    const int match = stream.input.peek(ends);
    if (match == Cursor::kWait) return Progress::waiting;
    if (match == Cursor::kNoMatch) {
      stream.add_arguments(buffered_type_ ? value_ : "");
      return Progress::malformed;
    }
    if (match < 2) stream.input.match(ends);  // the others belong to what follows
    if (buffered_type_) {
      stream.add_arguments(marked_json_ ? buffered_type_->encode_json(value_) : buffered_type_->encode(value_));
    } else {
      stream.add_arguments("\"");
    }
    arguments_.narrow(std::exchange(key_, {}), std::exchange(value_, {}));
    return move_to(State::before_argument);
  }

  const CallSyntax& syntax_;
  const ToolSchemas& schemas_;
  std::array<std::string, 3> line_ends_;  // what else ends a value
  State state_ = State::name;
  JsonExtent extent_;
  std::string name_, key_, value_;
  ArgumentType arguments_;
  std::optional<ArgumentType> buffered_type_;
  bool marked_json_ = false;
  bool begun_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_named_call(const CallSyntax& syntax, const ToolSchemas& schemas) {
  return std::make_unique<NamedCall>(syntax, schemas);
}

}  // namespace talus::parsers
