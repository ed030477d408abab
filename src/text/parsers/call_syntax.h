#pragma once

#include <string_view>

#include "text/parsers/output_parser.h"

namespace talus::parsers {

enum class CallForm {
  json_object,     // {"name": ..., "arguments": {...}}
  name_then_json,  // name, name_end, {...}, call_close
  name_then_tags,  // name, name_end, then for each argument: key_open, key, key_close, value_open, value, value_close
  // Each of these has a reader of its own, which describes it:
  gemma,
  mistral,
  python,
  elements
};

// The markers of one family's tool calls. White space may stand between them, and a marker that it lacks is empty.
// A block is block_open, then calls that each start with call_open, then block_close.
struct CallSyntax {
  CallForm form;
  std::string_view block_open;
  std::string_view block_close;
  std::string_view separator;
  std::string_view call_open;
  std::string_view name_end;
  std::string_view key_open;
  std::string_view key_close;
  std::string_view value_open;         // the tool's schema decides whether the value is a string
  std::string_view string_value_open;  // the value is a string
  std::string_view value_close;
  std::string_view call_close;
  bool one_call_per_block = false;
  bool starts_open = false;          // the reply may start with a call and no block_open
  bool block_is_optional = false;    // call_open starts a call anywhere
  bool ends_reasoning = false;       // the model may go from its reasoning to block_open with no closing tag
  bool name_is_id = false;           // functions.NAME:NUMBER
  bool values_on_own_lines = false;  // a line break on each side is markup, and value_close may be missing
};

// Null for `none`, `named_arguments` and `harmony`.
const CallSyntax* call_syntax(ToolFormat format);

}  // namespace talus::parsers
