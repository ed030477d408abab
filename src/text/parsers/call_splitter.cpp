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
  const ToolFormat format = request.formats.tools;
  const bool has_markers = format != ToolFormat::none && format != ToolFormat::named_arguments;
  return ToolSchemas(has_markers && call_syntax(format).form == CallForm::name_then_tags ? request.tools : nullptr);
}

CallSplitter::CallSplitter(const ParserRequest& request, ToolSchemas schemas) : schemas_(std::move(schemas)) {
  if (request.formats.tools == ToolFormat::named_arguments) {
    named_tool_ = request.named_tool;
  } else if (request.formats.tools != ToolFormat::none) {
    syntax_ = &call_syntax(request.formats.tools);
    if (syntax_->starts_open) state_ = State::block;
  }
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
  add_content(stream_.input.release_until(syntax_->block_open, kSpace));
  if (stream_.input.match({syntax_->block_open}) != 0) return Progress::waiting;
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
  reader_ =
      syntax_->form == CallForm::json_object ? read_json_object_call(*syntax_) : read_named_call(*syntax_, schemas_);
  state_ = State::call;
  return Progress::advanced;
}

void CallSplitter::add_content(const std::string& text) {
  stream_.output.content += text;
  if (!text.empty()) follows_call_ = false;
}

}  // namespace talus::parsers
