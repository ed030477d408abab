#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Ids must not depend on the Unicode version of the system's libraries. tokenizers splits text by Unicode 16, where
// Debian 12's PCRE2 knows 14, and it normalizes by older tables than utf8proc's.
namespace talus::bpe {

// Whether valid UTF-8 has a letter, mark, number, punctuation mark or symbol from Unicode 15 or 16.
bool has_recent_character(std::string_view text);

// Those characters of a general category such as "L" or "Nd", as ranges for a regex's character class.
std::string recent_characters(std::string_view category);

// Whether the character came too late for tokenizers to reorder, compose or decompose it.
bool is_unknown_to_nfc(int32_t point);

}  // namespace talus::bpe
