#include "text/parsers/output_parser.h"

#include "text/parsers/call_splitter.h"
#include "text/parsers/reasoning.h"

namespace talus {

void OutputDelta::append(const OutputDelta& later) {
  reasoning += later.reasoning;
  content += later.content;
  for (const ToolCallDelta& call : later.tool_calls) {
    if (!tool_calls.empty() && tool_calls.back().index == call.index) {
      tool_calls.back().arguments += call.arguments;
    } else {
      tool_calls.push_back(call);
    }
  }
}

struct OutputParser::Stages {
  explicit Stages(const ParserRequest& request)
      : reasoning(request.formats.reasoning, request.prompt), calls(request) {}

  OutputDelta push(std::string_view text, bool is_last) {
    OutputDelta delta;
    const std::string answer = reasoning.push(text, is_last, delta);
    delta.append(calls.push(answer, is_last));
    return delta;
  }

  parsers::ReasoningSplitter reasoning;
  parsers::CallSplitter calls;
};

OutputParser::OutputParser(const ParserRequest& request) : stages_(std::make_unique<Stages>(request)) {}
OutputParser::OutputParser(OutputParser&&) noexcept = default;
OutputParser& OutputParser::operator=(OutputParser&&) noexcept = default;
OutputParser::~OutputParser() = default;

OutputDelta OutputParser::push(std::string_view text) { return stages_->push(text, false); }
OutputDelta OutputParser::finish() { return stages_->push({}, true); }
int OutputParser::tool_call_count() const { return stages_->calls.call_count(); }

}  // namespace talus
