#include "dialects/structured_output.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "dialects/json_text.h"

namespace talus {
namespace {

using SpecKind = GrammarSpec::Kind;

constexpr size_t kMaxOutputChoices = 1 << 16;

GrammarSpec schema_spec(const Json& schema, const std::string& field) {
  if (schema.is_string()) {
    Json parsed;
    try {
      parsed = parse_json(schema.get_ref<const std::string&>());
    } catch (const Error& error) {
      reject(field, "'{}' cannot be read: {}", field, error.what());
    }
    if (!parsed.is_string()) return schema_spec(parsed, field);
  }
  if (!schema.is_object() && !schema.is_boolean()) reject(field, "'{}' must be a JSON schema.", field);
  return {.text = dump_json(schema)};
}

GrammarSpec any_object_spec() { return {.text = R"({"type":"object"})"}; }

GrammarSpec choice_spec(const std::vector<std::string>& choices, const std::string& field) {
  if (choices.empty()) reject(field, "'{}' must not be empty.", field);
  return {.kind = SpecKind::choice, .text = dump_json(Json(choices))};
}

// A quick refusal for the plain cases. The compiler's own limits stop the rest.
void check_nesting(std::string_view text, const std::string& field) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); i += text[i] == '\\' ? 2 : 1) {
    depth += (text[i] == '(') - (text[i] == ')');
    if (depth > kMaxGrammarNesting) reject(field, "'{}' nests more than {} parentheses.", field, kMaxGrammarNesting);
  }
}

GrammarSpec regex_spec(std::string_view text, const std::string& field) {
  check_nesting(text, field);
  GrammarSpec spec{.kind = SpecKind::regex};
  bool escaped = false;
  for (const char letter : text) {
    if (letter == '\n' || letter == '\r') {  // XGrammar takes a line break in a character class only as an escape
      append(spec.text, "{}{}", escaped ? "" : "\\", letter == '\n' ? 'n' : 'r');
    } else {
      spec.text += letter;
    }
    escaped = !escaped && letter == '\\';
  }
  return spec;
}

GrammarSpec grammar_spec(std::string_view text, const std::string& field) {
  check_nesting(text, field);
  // XGrammar would take it for the end of the text.
  if (text.find('\0') != text.npos) reject(field, "'{}' has a NUL character; write it as an escape.", field);
  text = without_byte_order_mark(text);
  return {.kind = text.find("::=") != text.npos ? SpecKind::ebnf : SpecKind::lark, .text = std::string(text)};
}

// vLLM's options: in structured_outputs, or in older requests at the top level behind "guided_".
void read_vllm_formats(const Fields& fields, const std::string& path, const std::string& prefix,
                       std::vector<GrammarRequest>& found) {
  const auto field = [&](const char* name) { return path + prefix + name; };
  for (const char* name : {"structural_tag", "whitespace_pattern"}) {
    if (fields.is_set(prefix + name)) reject(field(name), "talus does not support '{}'.", field(name));
  }
  if (const Json* schema = fields.find(prefix + "json")) {
    found.push_back({schema_spec(*schema, field("json")), field("json")});
  }
  if (fields.boolean(prefix + "json_object").value_or(false))
    found.push_back({any_object_spec(), field("json_object")});
  if (const auto regex = fields.string(prefix + "regex")) {
    found.push_back({regex_spec(*regex, field("regex")), field("regex")});
  }
  if (fields.array(prefix + "choice") != nullptr) {
    found.push_back(
        {choice_spec(fields.strings(prefix + "choice", kMaxOutputChoices), field("choice")), field("choice")});
  }
  if (const auto text = fields.string(prefix + "grammar"))
    found.push_back({grammar_spec(*text, field("grammar")), field("grammar")});
}

std::optional<GrammarSpec> read_response_format(const Fields& fields) {
  const std::string field = "response_format";
  const std::optional<Fields> format = fields.object(field);
  const std::string_view type = format ? format->string("type").value_or("text") : "text";
  if (type == "text") return std::nullopt;
  if (type == "json_object") return any_object_spec();
  if (type != "json_schema") reject(field, "The type of '{}' must be 'text', 'json_object' or 'json_schema'.", field);
  const std::optional<Fields> described = format->object("json_schema");
  const Json* schema = described ? described->find("schema") : nullptr;
  if (schema == nullptr) reject(field, "'{}' of type 'json_schema' needs 'json_schema.schema'.", field);
  GrammarSpec spec = schema_spec(*schema, field);
  spec.strict = described->boolean("strict").value_or(false);
  return spec;
}

GrammarRequest finish_grammar_request(const Service& service, const Fields& fields, GrammarRequest request) {
  service.require_tokenizer(request.field);
  const bool is_list = request.spec.kind == SpecKind::choice || request.field == "tools";
  if (const size_t limit = is_list ? kMaxGrammarListBytes : kMaxGrammarBytes; request.spec.text.size() > limit) {
    reject(request.field, "'{}' makes a grammar larger than {}.", request.field, format_bytes(limit));
  }
  const std::optional<Fields> options = fields.object("structured_outputs");
  request.spec.compact = service.config.compact_json || (options && options->is_set("disable_any_whitespace"));
  return request;
}

// A tool that lists no parameters takes none, though in any other schema that allows all members.
bool takes_no_arguments(const Json& parameters) {
  for (const auto& member : parameters.items()) {
    const std::string& keyword = member.key();
    const bool is_note = keyword == "type" || keyword == "title" || keyword == "description" || keyword == "$schema";
    if (!is_note && !((keyword == "properties" || keyword == "required") && member.value().empty())) return false;
  }
  return parameters.empty() || parameters.contains("properties");
}

// GrammarSpec's list of tools: those with this name, or all if it is empty. As at OpenAI, only a strict function is
// promised all of its schema.
std::string tool_list(const Json& tools, std::string_view name) {
  std::string list;
  for (const Json& tool : tools) {
    const Json& function = tool.at("function");
    if (!name.empty() && function.at("name").get_ref<const std::string&>() != name) continue;
    const Json parameters = function.value("parameters", Json());
    append(list, R"({}{{"name":{},"strict":{},"parameters":{}}})", list.empty() ? "" : ",",
           dump_json(function.at("name")), function.value("strict", Json()) == true,
           takes_no_arguments(parameters) ? R"({"additionalProperties":false})" : dump_json(parameters));
  }
  if (list.empty()) reject("tool_choice", "'tool_choice' names '{:.200}', which is not in 'tools'.", name);
  return "[" + list + "]";
}

// Absent if the model may answer without a call, and empty if any tool will do.
std::optional<std::string_view> read_forced_name(const Fields& fields) {
  const Json* choice = fields.find("tool_choice");
  if (choice == nullptr || *choice == "auto" || *choice == "none") return std::nullopt;
  if (*choice == "required") return "";
  const auto function = choice->is_object() ? fields.object("tool_choice")->object("function") : std::nullopt;
  if (function && function->is_set("name")) return function->string("name");
  reject("tool_choice", "'tool_choice' must be 'auto', 'none', 'required' or a named function.");
}

}  // namespace

std::optional<GrammarRequest> read_output_format(const Service& service, const Fields& fields) {
  std::vector<GrammarRequest> found;
  if (auto spec = read_response_format(fields)) found.push_back({std::move(*spec), "response_format"});
  if (const auto options = fields.object("structured_outputs")) {
    read_vllm_formats(*options, "structured_outputs.", "", found);
  }
  read_vllm_formats(fields, "", "guided_", found);
  if (found.empty()) return std::nullopt;
  if (found.size() > 1) reject(found[0].field, "'{}' and '{}' exclude each other.", found[0].field, found[1].field);
  return finish_grammar_request(service, fields, std::move(found[0]));
}

std::shared_ptr<const Grammar> compiled_grammar(const GrammarCompiler::Ticket& ticket, const std::string& field) {
  try {
    return ticket.get();
  } catch (const InvalidRequest& error) {
    reject(field, "'{}' cannot be used: {}", field, error.what());
  }
}

std::optional<ForcedCall> read_forced_call(const Service& service, const Fields& fields, const Json* tools) {
  const std::optional<std::string_view> name = read_forced_name(fields);
  if (!name) return std::nullopt;
  if (tools == nullptr) reject("tool_choice", "This 'tool_choice' needs 'tools'.");
  const bool allows_several = fields.boolean("parallel_tool_calls").value_or(true);
  GrammarSpec spec{.kind = !name->empty()   ? SpecKind::arguments
                           : allows_several ? SpecKind::calls
                                            : SpecKind::one_call,
                   .text = fmt::format(R"({{"tools":{}}})", tool_list(*tools, *name))};
  return ForcedCall{*name, finish_grammar_request(service, fields, {std::move(spec), "tools"})};
}

ToolFormat allow_calls(const Service& service, const Json& tools, std::string_view prompt, GrammarRequest& answer) {
  ToolFormat format = service.formats.tools;
  // A model whose own format is not known can still write a call as plain JSON, if its template shows it the tools.
  const auto& first_name = tools[0].at("function").at("name").get_ref<const std::string&>();
  if (format == ToolFormat::none && service.config.tool_parser.empty() && prompt.find(first_name) != prompt.npos) {
    format = ToolFormat::llama3_json;
  }
  if (format == ToolFormat::none) return format;
  answer.calls = {.kind = SpecKind::own_calls,
                  .compact = answer.spec.compact,
                  .text = fmt::format(R"({{"format":{},"tools":{}}})", static_cast<int>(format), tool_list(tools, ""))};
  return format;
}

}  // namespace talus
