#include <vector>

#include "text/parsers/call_readers.h"

namespace talus::parsers {
namespace {

// A name, then an element for each argument, named after it. An element holds text, or more elements: the members of
// an object, or an <item> for each item of an array. A start tag begins with key_open and an end tag with value_close.
class ElementCall final : public CallReader {
 public:
  ElementCall(const CallSyntax& syntax, const ToolSchemas& schemas) : syntax_(syntax), schemas_(schemas) {}

  Progress step(CallStream& stream) override {
    if (state_ == State::contents) return read_contents(stream);
    if (!stream.input.read_word(word_, "<>\n")) return Progress::waiting;
    if (word_.empty() || stream.input.match({">"}) != 0) return Progress::malformed;
    const State finished = std::exchange(state_, State::contents);
    const std::string word = std::exchange(word_, {});
    if (finished == State::name) return begin(stream, word);
    return finished == State::start_tag ? open_element(stream, word) : close_element(stream, word);
  }

 private:
  enum class State { name, contents, start_tag, end_tag };
  enum class Holds { undecided, string, array, object };
  struct Element {
    std::string name;
    ArgumentType type;
    Holds holds = Holds::undecided;
    size_t items = 0;
    std::string streamed;  // of a string
  };

  Progress begin(CallStream& stream, std::string name) {
    std::erase_if(name, [](char letter) { return letter == '"' || letter == '\''; });
    if (name.empty()) return Progress::malformed;
    open_.push_back({"invoke", schemas_.arguments_of(name)});
    stream.begin_call(std::move(name));
    return Progress::advanced;
  }

  Progress read_contents(CallStream& stream) {
    text_ += stream.input.read_until({syntax_.key_open});
    if (open_.back().holds == Holds::string) {
      open_.back().streamed += text_;
      stream.add_arguments(escape_json(std::exchange(text_, {})));
    }
    const int match = stream.input.match({syntax_.value_close, syntax_.key_open});
    if (match < 0) return stalled(match);
    state_ = match == 0 ? State::end_tag : State::start_tag;
    return Progress::advanced;
  }

  Progress open_element(CallStream& stream, const std::string& name) {
    Element& parent = open_.back();
    if (parent.holds == Holds::string) return Progress::malformed;
    if (parent.holds == Holds::undecided) {
      const bool is_array =
          open_.size() > 1 && parent.type.may_be_array() && (name == "item" || !parent.type.may_be_object());
      parent.holds = is_array ? Holds::array : Holds::object;
      stream.add_arguments(is_array ? "[" : "{");
    } else {
      stream.add_arguments(", ");
    }
    if (parent.holds == Holds::object) stream.add_arguments('"' + escape_json(name) + "\": ");
    const ArgumentType type =
        parent.holds == Holds::array ? parent.type.item(parent.items++) : parent.type.member(name);
    if (type.is_always_string()) stream.add_arguments("\"");
    open_.push_back({name, type, type.is_always_string() ? Holds::string : Holds::undecided});
    text_.clear();
    return Progress::advanced;
  }

  Progress close_element(CallStream& stream, const std::string& name) {
    const Element& element = open_.back();
    if (name != element.name) return Progress::malformed;
    if (element.holds != Holds::undecided) {
      stream.add_arguments(element.holds == Holds::string ? "\"" : element.holds == Holds::array ? "]" : "}");
    } else {
      stream.add_arguments(open_.size() == 1 ? "{}" : scalar_json(element.type));
    }
    if (open_.size() > 1) open_[open_.size() - 2].type.narrow(name, element.streamed);
    text_.clear();
    open_.pop_back();
    return open_.empty() ? Progress::done : Progress::advanced;
  }

  // An empty array or object looks like an empty string.
  std::string scalar_json(const ArgumentType& type) const {
    const bool is_empty = !type.may_be_string() && text_.find_first_not_of(kSpace) == text_.npos;
    if (is_empty && type.may_be_array()) return "[]";
    return is_empty && type.may_be_object() ? "{}" : type.encode(text_);
  }

  const CallSyntax& syntax_;
  const ToolSchemas& schemas_;
  State state_ = State::name;
  std::vector<Element> open_;  // the call itself first
  std::string word_;           // the name being read
  std::string text_;           // since the last tag
};

}  // namespace

std::unique_ptr<CallReader> read_element_call(const CallSyntax& syntax, const ToolSchemas& schemas) {
  return std::make_unique<ElementCall>(syntax, schemas);
}

}  // namespace talus::parsers
