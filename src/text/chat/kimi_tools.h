#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

// What Kimi K2.5's tokenizer does to a request's tools, in code, before its template sees them.
namespace talus::chat {

// The same value, with the keys of every dict in it sorted.
jinja::Value with_sorted_keys(const jinja::Value& value);

// The variable tools_ts_str, for tools with sorted keys. Absent if a schema has no such form, and the template then
// prints JSON.
std::optional<std::string> declare_in_typescript(const jinja::Items& tools);

}  // namespace talus::chat
