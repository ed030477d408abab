#include "text/parsers/call_splitter.h"

namespace talus::parsers {

void CallStream::begin_call(std::string name) {
  input.drop();
  output.tool_calls.push_back({.index = call_count++, .name = std::move(name)});
}

void CallStream::add_arguments(std::string_view json) {
  input.drop();
  if (json.empty()) return;
  if (output.tool_calls.empty()) output.tool_calls.push_back({.index = call_count - 1});
  output.tool_calls.back().arguments += json;
}

ToolSchemas CallSplitter::schemas_for(const ParserRequest& request) {
  const CallSyntax* syntax = call_syntax(request.formats.tools);
  const CallForm form = syntax != nullptr ? syntax->form : CallForm::json_object;
  const bool has_bare_values =
      form == CallForm::name_then_tags || form == CallForm::gemma || form == CallForm::elements;
  return ToolSchemas(has_bare_values ? request.tools : nullptr);
}

CallSplitter::CallSplitter(const ParserRequest& request, ToolSchemas schemas)
    : syntax_(call_syntax(request.formats.tools)), schemas_(std::move(schemas)) {
  if (request.formats.tools == ToolFormat::named_arguments) named_tool_ = request.named_tool;
  if (syntax_ != nullptr && syntax_->starts_open) state_ = State::block;
}

OutputDelta CallSplitter::push(std::string_view text, bool is_last) {
  stream_.input.feed(text, is_last);
  if (syntax_ == nullptr) {
    pass_through();
  } else {
    while (step() != Progress::waiting) continue;
    if (is_last && !follows_call_) add_content(stream_.input.release());
  }
  return std::exchange(stream_.output, {});
}

void CallSplitter::pass_through() {
  if (!named_tool_.empty() && stream_.call_count == 0) {
    stream_.input.skip_space();
    if (stream_.input.unread().empty()) return;
    stream_.begin_call(named_tool_);
  }
  stream_.input.read(std::string_view::npos);
  if (named_tool_.empty()) {
    add_content(stream_.input.release());
  } else {
    stream_.add_arguments(stream_.input.release());
  }
}

Progress CallSplitter::step() {
  if (state_ == State::text) return read_text();
  const Progress progress = state_ == State::block ? read_between_calls() : reader_->step(stream_);
  if (progress == Progress::done) {
    stream_.input.drop();
    follows_call_ = true;
    state_ = state_ == State::block || syntax_->one_call_per_block ? State::text : State::block;
  } else if (progress == Progress::malformed) {
    // Reading goes on from the fault and never back, which keeps the time linear.
    add_content(stream_.input.release(kSpace));
    state_ = State::text;
  }
  return progress;
}

Progress CallSplitter::read_text() {
  const Cursor::Markers openers = {syntax_->block_open, syntax_->block_is_optional ? syntax_->call_open : ""};
  add_content(stream_.input.release_until(openers, kSpace));
  if (stream_.input.peek(openers) < 0) return Progress::waiting;
  stream_.input.match({syntax_->block_open});
  follows_call_ = false;
  state_ = State::block;
  return Progress::advanced;
}

Progress CallSplitter::read_between_calls() {
  Cursor& input = stream_.input;
  input.skip_space();
  enum Marker { block_close, separator, opener };
  const std::string_view optional_opener = syntax_->starts_open ? syntax_->block_open : "";
  const int match = input.match({syntax_->block_close, syntax_->separator, optional_opener, syntax_->call_open});
  if (match == Cursor::kWait) return Progress::waiting;
  if (match == block_close) return follows_call_ ? Progress::done : Progress::malformed;
  if (match == separator) {
    if (!follows_call_) return Progress::malformed;
    input.drop();
    return Progress::advanced;
  }
  if (match == opener) return Progress::advanced;
  if (match == Cursor::kNoMatch && !syntax_->call_open.empty()) return Progress::malformed;
  reader_ = make_reader();
  state_ = State::call;
  return Progress::advanced;
}

std::unique_ptr<CallReader> CallSplitter::make_reader() const {
  switch (syntax_->form) {
    case CallForm::json_object:
      return read_json_object_call(*syntax_);
    case CallForm::gemma:
      return read_gemma_call(*syntax_, schemas_);
    case CallForm::mistral:
      return read_mistral_calls(*syntax_);
    case CallForm::python:
      return read_python_calls(*syntax_);
    case CallForm::elements:
      return read_element_call(*syntax_, schemas_);
    default:
      return read_named_call(*syntax_, schemas_);
  }
}

void CallSplitter::add_content(const std::string& text) {
  stream_.output.content += text;
  if (!text.empty()) follows_call_ = false;
}

}  // namespace talus::parsers
