#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

// Values as text, spelled as Python spells them.
namespace talus::jinja {

void append_str(std::string& out, const Value& value);
std::string str(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style = {});

// `format % values`, with %s, %r, %d and %%.
std::string format_percent(std::string_view format, const Value& values);
// `format.format(...)`, with {}, {0} and {name}.
std::string format_braces(std::string_view format, const Arguments& arguments);

}  // namespace talus::jinja
