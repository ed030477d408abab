// Which formats exist, what they are called, and how a model's is recognised.

#include <utility>

#include "base/error.h"
#include "text/parsers/call_syntax.h"
#include "text/parsers/output_parser.h"

namespace talus {
namespace {

using parsers::CallForm;
using parsers::CallSyntax;

constexpr std::pair<ToolFormat, CallSyntax> kCallSyntaxes[] = {
    {ToolFormat::hermes, {.form = CallForm::json_object, .block_open = "<tool_call>", .block_close = "</tool_call>"}},
    {ToolFormat::llama3_json,
     {.form = CallForm::json_object, .block_open = "<|python_tag|>", .separator = ";", .starts_open = true}},
    {ToolFormat::required_array,
     {.form = CallForm::json_object, .block_open = "[", .block_close = "]", .separator = ","}},
    {ToolFormat::deepseek_v3,
     {.form = CallForm::name_then_json,
      .block_open = "<｜tool▁calls▁begin｜>",
      .block_close = "<｜tool▁calls▁end｜>",
      .call_open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
      .name_end = "```json",
      .call_close = "```<｜tool▁call▁end｜>"}},
    {ToolFormat::deepseek_v31,
     {.form = CallForm::name_then_json,
      .block_open = "<｜tool▁calls▁begin｜>",
      .block_close = "<｜tool▁calls▁end｜>",
      .call_open = "<｜tool▁call▁begin｜>",
      .name_end = "<｜tool▁sep｜>",
      .call_close = "<｜tool▁call▁end｜>"}},
    {ToolFormat::deepseek_v32,
     {.form = CallForm::name_then_tags,
      .block_open = "<｜DSML｜function_calls>",
      .block_close = "</｜DSML｜function_calls>",
      .call_open = "<｜DSML｜invoke name=\"",
      .name_end = "\">",
      .key_open = "<｜DSML｜parameter name=\"",
      .key_close = "\"",
      .value_open = "string=\"false\">",
      .string_value_open = "string=\"true\">",
      .value_close = "</｜DSML｜parameter>",
      .call_close = "</｜DSML｜invoke>"}},
    {ToolFormat::glm,
     {.form = CallForm::name_then_tags,
      .block_open = "<tool_call>",
      .key_open = "<arg_key>",
      .key_close = "</arg_key>",
      .value_open = "<arg_value>",
      .value_close = "</arg_value>",
      .call_close = "</tool_call>",
      .one_call_per_block = true}},
    {ToolFormat::minimax_m2,
     {.form = CallForm::name_then_tags,
      .block_open = "<minimax:tool_call>",
      .block_close = "</minimax:tool_call>",
      .call_open = "<invoke name=\"",
      .name_end = "\">",
      .key_open = "<parameter name=\"",
      .key_close = "\"",
      .value_open = ">",
      .value_close = "</parameter>",
      .call_close = "</invoke>"}},
};

constexpr std::pair<std::string_view, ToolFormat> kToolFormatNames[] = {{"hermes", ToolFormat::hermes},
                                                                        {"llama3_json", ToolFormat::llama3_json},
                                                                        {"llama4_json", ToolFormat::llama3_json},
                                                                        {"deepseek_v3", ToolFormat::deepseek_v3},
                                                                        {"deepseek_v31", ToolFormat::deepseek_v31},
                                                                        {"deepseek_v32", ToolFormat::deepseek_v32},
                                                                        {"glm45", ToolFormat::glm},
                                                                        {"glm47", ToolFormat::glm},
                                                                        {"minimax_m2", ToolFormat::minimax_m2},
                                                                        {"none", ToolFormat::none}};

// vLLM's parsers differ in the state that they start in, which we read from the prompt.
constexpr std::pair<std::string_view, ReasoningFormat> kReasoningFormatNames[] = {
    {"qwen3", ReasoningFormat::think_tags},
    {"deepseek_r1", ReasoningFormat::think_tags},
    {"deepseek_v3", ReasoningFormat::think_tags},
    {"glm45", ReasoningFormat::think_tags},
    {"glm47", ReasoningFormat::think_tags},
    {"minimax_m2", ReasoningFormat::think_tags},
    {"minimax_m2_append_think", ReasoningFormat::think_tags_in_content},
    {"none", ReasoningFormat::none}};

template <class Format, size_t N>
Format format_named(const std::pair<std::string_view, Format> (&names)[N], std::string_view flag,
                    std::string_view wanted) {
  std::string valid;
  for (const auto& [name, format] : names) {
    if (name == wanted) return format;
    valid.append(valid.empty() ? "" : ", ").append(name);
  }
  fail("{}: '{}' is not one of {}", flag, wanted, valid);
}

OutputFormats detect_output_formats(std::string_view source, std::string_view architecture) {
  if (source.empty() && architecture == "DeepseekV32ForCausalLM") {
    return {ToolFormat::deepseek_v32, ReasoningFormat::think_tags};
  }
  const auto has = [&](std::string_view text) { return source.find(text) != source.npos; };
  OutputFormats formats;
  if (has("<think>") || has(kReasoningEnd)) formats.reasoning = ReasoningFormat::think_tags;
  if (has("｜DSML｜") && has("function_calls>")) {
    formats.tools = ToolFormat::deepseek_v32;
  } else if (has("<｜tool▁calls▁begin｜>")) {
    formats.tools = has("```json") ? ToolFormat::deepseek_v3 : ToolFormat::deepseek_v31;
  } else if (has("<minimax:tool_call>")) {
    formats.tools = ToolFormat::minimax_m2;
  } else if (has("<tool_call>") && has("<arg_key>")) {
    formats.tools = ToolFormat::glm;
  } else if (has("<tool_call>") && !has("<function=") && !has("<invoke")) {  // those hold XML, not JSON
    formats.tools = ToolFormat::hermes;
  } else if (has("<|start_header_id|>ipython") || has("Environment: ipython")) {
    formats.tools = ToolFormat::llama3_json;
  }
  return formats;
}

}  // namespace

const CallSyntax& parsers::call_syntax(ToolFormat format) {
  for (const auto& [candidate, syntax] : kCallSyntaxes) {
    if (candidate == format) return syntax;
  }
  throw std::logic_error("the tool format has no markers");
}

OutputFormats choose_output_formats(std::string_view tool_flag, std::string_view reasoning_flag,
                                    std::string_view template_source, std::string_view architecture) {
  OutputFormats formats = detect_output_formats(template_source, architecture);
  if (!tool_flag.empty()) formats.tools = format_named(kToolFormatNames, "--tool-call-parser", tool_flag);
  if (!reasoning_flag.empty())
    formats.reasoning = format_named(kReasoningFormatNames, "--reasoning-parser", reasoning_flag);
  return formats;
}

bool needs_special_tokens(const OutputFormats& formats) {
  return formats.tools != ToolFormat::none && formats.tools != ToolFormat::required_array &&
         formats.tools != ToolFormat::named_arguments;
}

}  // namespace talus
