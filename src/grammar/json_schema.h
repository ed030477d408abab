#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace talus {

// For a schema that is about to be placed inside another, at the JSON pointer `place`, such as "#/items".
void rebase_references(Json& schema, std::string_view place);

// The same schema, spelled so that XGrammar passes over none of it in silence. What cannot be spelled so is an Error
// if `exact`, and is otherwise left out. Time and memory can be exponential in the schema's depth.
std::string enforceable_schema(std::string_view text, bool exact);

}  // namespace talus
