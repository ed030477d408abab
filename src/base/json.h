#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace talus {

// Keeps key order, which templates and grammars depend on. Sources that use it include <nlohmann/json.hpp>.
using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 128;

// Throws Error for malformed text and for nesting deeper than kMaxJsonDepth. Takes time linear in the text.
Json parse_json(std::string_view text);

// The text of a JSON file. Python also writes Infinity and NaN, which become the largest number and null.
std::string read_json_text(const std::filesystem::path& path);

// Parses read_json_text(), with the file's name in any error.
Json read_json_file(const std::filesystem::path& path);

// Compact text. Invalid UTF-8 becomes U+FFFD.
std::string dump_json(const Json& value);

// These two spare their callers the library's header, which is slow to compile.

// `text` as a JSON string, with its quotes. Invalid UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

// The text that a JSON string stands for. Throws Error for anything else.
std::string parse_json_string(std::string_view json);

}  // namespace talus
