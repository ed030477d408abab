#pragma once

#include <string>
#include <string_view>
#include <vector>

// Python's operations on `str`, over UTF-8.
namespace talus::jinja {

struct Character {
  char32_t code;
  size_t bytes;
};

// `text` is not empty. A byte that is not UTF-8 reads as one U+FFFD.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
void append_character(std::string& text, char32_t code);

size_t count_characters(std::string_view text);
// What follows the first `count` characters.
std::string_view skip_characters(std::string_view text, size_t count);

bool is_space(char32_t code);
bool is_printable(char32_t code);
bool is_decimal(char32_t code);

// A byte offset or npos, in linear time.
size_t find_text(std::string_view text, std::string_view wanted, size_t from = 0);

enum class Side { left, right, both };
// Removes any of `characters`, or white space if that is null.
std::string_view strip(std::string_view text, Side side, const std::string* characters = nullptr);

// At runs of white space if `separator` is null. A negative `limit` allows any number of cuts.
std::vector<std::string_view> split(std::string_view text, const std::string* separator, int64_t limit, Side from);
std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends);
std::string replace(std::string_view text, std::string_view old_text, std::string_view new_text, int64_t limit);

enum class Casing { lower, upper, capitalized, title };
std::string change_case(std::string_view text, Casing casing);

std::string escape_html(std::string_view text);

}  // namespace talus::jinja
