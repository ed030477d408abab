// Any reply parses without an exception, into valid UTF-8, and to the same result whole as in pieces.
// The first three bytes choose the formats and the size of the pieces. The rest spell the reply.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/utf8.h"
#include "text/parsers/call_syntax.h"
#include "text/parsers/output_parser.h"

namespace talus {
namespace {

// A byte above ASCII stands for a marker or a wide character, so that the text is valid UTF-8 and rich in calls.
std::string spell_reply(std::string_view bytes, ToolFormat format, const ReasoningMarkers& markers) {
  std::vector<std::string_view> words = {markers.start,        markers.end, "{\"name\": \"f\"",
                                         ", \"arguments\": {", "é",         "界"};
  if (format == ToolFormat::harmony)
    words.insert(words.end(), {"<|channel|>", " to=functions.f", "<|message|>", "<|start|>"});
  if (const parsers::CallSyntax* syntax = parsers::call_syntax(format)) {
    const parsers::CallSyntax& s = *syntax;
    words.insert(words.end(), {s.block_open, s.block_close, s.call_open, s.name_end, s.key_open, s.key_close,
                               s.value_open, s.string_value_open, s.value_close, s.call_close});
  }
  std::string text;
  for (const char& byte : bytes) {
    const auto code = static_cast<uint8_t>(byte);
    text += code < 0x80 ? std::string_view(&byte, 1) : words[code % words.size()];
  }
  return text;
}

std::vector<std::string> parse_in_pieces(const ParserRequest& request, std::string_view text, size_t piece_size) {
  OutputParser parser(request);
  OutputDelta whole;
  while (!text.empty()) {
    size_t end = std::min(piece_size, text.size());
    while (end < text.size() && (text[end] & 0xc0) == 0x80) ++end;
    whole.append(parser.push(text.substr(0, end)));
    text.remove_prefix(end);
  }
  whole.append(parser.finish());
  std::vector<std::string> fields = {whole.reasoning, whole.content};
  for (const ToolCallDelta& call : whole.tool_calls) fields.insert(fields.end(), {call.name, call.arguments});
  if (parser.tool_call_count() != std::ssize(whole.tool_calls)) std::abort();
  if (!std::ranges::all_of(fields, is_valid_utf8)) std::abort();
  return fields;
}

}  // namespace
}  // namespace talus

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace talus;
  if (size < 3) return 0;
  static const Json tools = parse_json(R"([{"function": {"name": "f", "parameters": {"properties":
      {"s": {"type": "string"}, "n": {"type": "integer"}, "o": {"type": ["string", "null"]},
       "a": {"anyOf": [{"type": "boolean"}, {"enum": ["x", [1]]}]}}}}}])");
  const auto format = static_cast<ToolFormat>(data[0] % (static_cast<int>(ToolFormat::named_arguments) + 1));
  const auto reasoning = static_cast<ReasoningFormat>(data[1] % (static_cast<int>(ReasoningFormat::harmony) + 1));
  const ReasoningMarkers markers = reasoning_markers(reasoning);
  const ParserRequest request{{format, reasoning}, &tools, data[1] < 0x80 ? "<|start|>assistant" : markers.start, "f"};
  const std::string text = spell_reply({reinterpret_cast<const char*>(data) + 3, size - 3}, format, markers);
  if (parse_in_pieces(request, text, text.size()) != parse_in_pieces(request, text, 1 + data[2] % 16)) std::abort();
  return 0;
}
