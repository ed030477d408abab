#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace talus {

// A regex that the strings of a JSON Schema `format` match as a whole. Absent for a format that any string has.
std::optional<std::string> format_regex(std::string_view format);

}  // namespace talus
