#include "text/parsers/output_parser.h"

#include "text/parsers/call_splitter.h"
#include "text/parsers/first_stage.h"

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
  Stages(const ParserRequest& request, const parsers::ToolSchemas& schemas)
      : first(request.formats, request.prompt), calls(request, schemas) {}

  OutputDelta push(std::string_view text, bool is_last) {
    OutputDelta delta;
    const std::string answer = first.push(text, is_last, delta);
    delta.append(calls.push(answer, is_last));
    return delta;
  }

  int call_count() const { return first.call_count() + calls.call_count(); }

  parsers::FirstStage first;
  parsers::CallSplitter calls;
};

OutputParser::OutputParser(std::unique_ptr<Stages> stages) : stages_(std::move(stages)) {}
OutputParser::OutputParser(const ParserRequest& request)
    : OutputParser(std::make_unique<Stages>(request, parsers::CallSplitter::schemas_for(request))) {}
OutputParser::OutputParser(OutputParser&&) noexcept = default;
OutputParser& OutputParser::operator=(OutputParser&&) noexcept = default;
OutputParser::~OutputParser() = default;

std::vector<OutputParser> OutputParser::for_choices(const ParserRequest& request, int choices) {
  const parsers::ToolSchemas schemas = parsers::CallSplitter::schemas_for(request);
  std::vector<OutputParser> made;
  while (std::ssize(made) < choices) made.push_back(OutputParser(std::make_unique<Stages>(request, schemas)));
  return made;
}

OutputDelta OutputParser::push(std::string_view text) { return stages_->push(text, false); }
OutputDelta OutputParser::finish() { return stages_->push({}, true); }
int OutputParser::tool_call_count() const { return stages_->call_count(); }

}  // namespace talus
