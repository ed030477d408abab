#pragma once

#include <string>

#include "dialects/fields.h"
#include "dialects/service.h"

namespace talus {

// The request's "tools", checked. Null if there are none.
const Json* read_tools(const Fields& fields);

// The request's messages and tools as prompt text.
std::string render_chat(const Service& service, const Fields& fields);
// The same through another template than the model's.
std::string render_chat_with(const ChatTemplate& chat_template, const Service& service, const Fields& fields);

}  // namespace talus
