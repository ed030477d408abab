// Reads one JSON request a line, and answers each with {"text": ...} or {"error": ...}.
// A request has "template" and "variables", or else "folder", "flag", "architecture" and the fields of a ChatPrompt.
// One that has a "reply" gets it parsed, in the formats of the template whose text is "source".

#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "text/chat/conversation.h"
#include "text/chat_template.h"
#include "text/jinja/template.h"
#include "text/parsers/output_parser.h"

namespace talus {
namespace {

std::string render(Json& request) {
  if (request.contains("template")) {
    const jinja::Template parsed(request["template"].get<std::string>());
    return parsed.render(chat::to_value(request["variables"]).members());
  }
  const auto chat_template =
      load_chat_template(request.value("folder", ""), request.value("flag", ""), request.value("architecture", ""));
  if (!chat_template) fail("there is no chat template");
  const Json tools = request["tools"], variables = request["variables"];
  return chat_template->render({request["messages"], &tools, &variables, request.value("add_generation_prompt", true),
                                request.value("continue_final_message", false)});
}

Json parse_reply(Json& request) {
  const OutputFormats formats = choose_output_formats("", "", request.value("source", ""), "");
  const std::string prompt = request.value("prompt", "");
  const Json tools = request["tools"];
  OutputParser parser({formats, &tools, prompt});
  OutputDelta whole = parser.push(request.value("reply", ""));
  whole.append(parser.finish());
  Json calls = Json::array();
  for (const ToolCallDelta& call : whole.tool_calls) calls.push_back(Json::array({call.name, call.arguments}));
  return {{"has_format", formats.tools != ToolFormat::none},
          {"reasoning", whole.reasoning},
          {"content", whole.content},
          {"calls", calls}};
}

Json answer(Json request) {
  if (request.contains("reply")) return parse_reply(request);
  try {
    return {{"text", render(request)}};
  } catch (const InvalidRequest& error) {
    return {{"error", error.what()}, {"parameter", error.parameter()}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace talus

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << talus::dump_json(talus::answer(talus::parse_json(line))) << std::endl;
  }
}
