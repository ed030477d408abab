#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dialects/fields.h"
#include "dialects/service.h"
#include "grammar/grammar.h"

// The request fields that ask for output in a given form.
namespace talus {

struct GrammarRequest {
  GrammarSpec spec;
  std::string field;  // that asks for it
  Reasoning reasoning = Reasoning::absent;
  std::optional<GrammarSpec> calls;  // that may stand in place of the answer
};

// From response_format, structured_outputs or guided_*.
std::optional<GrammarRequest> read_output_format(const Service& service, const Fields& fields);

// Null until it is compiled. A bad spec is an InvalidRequest that blames `field`.
std::shared_ptr<const Grammar> compiled_grammar(const GrammarCompiler::Ticket& ticket, const std::string& field);

// A "tool_choice" that leaves the model no way around a call.
struct ForcedCall {
  std::string_view name;  // empty for "required"
  GrammarRequest grammar;
};

// `tools` is the result of read_tools.
std::optional<ForcedCall> read_forced_call(const Service& service, const Fields& fields, const Json* tools);

// Lets the model call `tools` where it would otherwise have to give `answer`. Returns the format of such calls.
ToolFormat allow_calls(const Service& service, const Json& tools, std::string_view prompt, GrammarRequest& answer);

}  // namespace talus
