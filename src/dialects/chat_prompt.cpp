#include "dialects/chat_prompt.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "dialects/limits.h"

namespace talus {
namespace {

bool is_function_tool(const Json& tool) {
  const auto member = [](const Json* object, const char* name) -> const Json* {
    return object != nullptr && object->contains(name) && !object->at(name).is_null() ? &object->at(name) : nullptr;
  };
  const Json* type = member(&tool, "type");
  const Json* name = member(member(&tool, "function"), "name");
  const Json* parameters = member(member(&tool, "function"), "parameters");
  return (type == nullptr || *type == "function") && name != nullptr && name->is_string() &&
         (parameters == nullptr || parameters->is_object());
}

// The server's defaults, then what other fields imply, then the request's chat_template_kwargs.
Json template_variables(const Service& service, const Fields& fields) {
  const std::string& defaults = service.config.chat_template_kwargs;
  Json variables = defaults.empty() ? Json::object() : parse_json(defaults);
  if (const Json* documents = fields.array("documents")) variables["documents"] = *documents;
  if (const auto effort = fields.string("reasoning_effort")) {
    variables["reasoning_effort"] = *effort;
    variables["enable_thinking"] = *effort != "none";
  }
  if (!fields.object("chat_template_kwargs")) return variables;
  const auto& given = fields.find("chat_template_kwargs")->get_ref<const Json::object_t&>();
  if (given.size() > kMaxTemplateVariables) {
    reject("chat_template_kwargs", "'chat_template_kwargs' has more than {} entries.", kMaxTemplateVariables);
  }
  for (const auto& [name, value] : given) {
    if (!value.is_null()) variables[name] = value;
  }
  return variables;
}

}  // namespace

const Json* read_tools(const Fields& fields) {
  const Json* tools = fields.array("tools");
  if (tools == nullptr || tools->empty()) return nullptr;
  if (!std::all_of(tools->begin(), tools->end(), is_function_tool)) {
    reject("tools", "Each of 'tools' must be a function with a name, and with an object as any parameters.");
  }
  if (dump_json(*tools).size() > kMaxToolBytes) {
    reject("tools", "'tools' is larger than {}.", format_bytes(kMaxToolBytes));
  }
  return tools;
}

std::string render_chat(const Service& service, const Fields& fields) {
  service.require_tokenizer("messages");
  if (!service.model.chat_template) {
    reject("messages", "This model has no chat template. Use /v1/completions, or start talus with --chat-template.");
  }
  if (fields.is_set("chat_template")) {
    reject("chat_template", "A request cannot bring its own 'chat_template'. Start talus with --chat-template.");
  }
  return render_chat_with(*service.model.chat_template, service, fields);
}

std::string render_chat_with(const ChatTemplate& chat_template, const Service& service, const Fields& fields) {
  const Json* messages = fields.array("messages");
  if (messages == nullptr || messages->empty()) reject("messages", "'messages' must be a non-empty list.");
  const bool continues = fields.boolean("continue_final_message").value_or(false);
  const bool prompts = fields.boolean("add_generation_prompt").value_or(!continues);
  const Json variables = template_variables(service, fields);
  return chat_template.render({.messages = *messages,
                               .tools = read_tools(fields),
                               .variables = &variables,
                               .add_generation_prompt = prompts,
                               .continue_final_message = continues});
}

}  // namespace talus
