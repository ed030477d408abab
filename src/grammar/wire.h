#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/messages.h"
#include "grammar/grammar.h"

// What the server and a compiler process say to each other over a socket. The server sends the vocabulary, and then
// one spec at a time. Each is answered by three messages: an error, and if that is empty, the lines that say what the
// grammar does not enforce, each ended by a NUL, and the packed grammar.
namespace talus {

std::string pack_spellings(std::span<const std::string> spellings);
std::vector<std::string> unpack_spellings(std::string_view message);

// Equal for equal specs alone.
std::string pack_spec(const GrammarSpec& spec);
GrammarSpec unpack_spec(std::string_view message);

}  // namespace talus
