#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/parsers/call_readers.h"

namespace talus::parsers {

// Separates an answer into content and tool calls. White space next to calls is dropped, unless text follows it.
class CallSplitter {
 public:
  // `schemas` is schemas_for(request).
  CallSplitter(const ParserRequest& request, ToolSchemas schemas);
  // Empty if the format has no use for them.
  static ToolSchemas schemas_for(const ParserRequest& request);

  OutputDelta push(std::string_view text, bool is_last);
  int call_count() const { return stream_.call_count; }

 private:
  enum class State { text, block, call };

  void pass_through();
  Progress step();
  Progress read_text();
  Progress read_between_calls();
  std::unique_ptr<CallReader> make_reader() const;
  void add_content(const std::string& text);

  const CallSyntax* syntax_ = nullptr;  // null if all the text is content, or the arguments of `named_tool_`
  std::string named_tool_;
  ToolSchemas schemas_;
  CallStream stream_;
  State state_ = State::text;
  std::unique_ptr<CallReader> reader_;
  bool follows_call_ = false;  // no content has come since the last call
};

}  // namespace talus::parsers
