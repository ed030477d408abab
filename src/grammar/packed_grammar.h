#pragma once

#include <xgrammar/grammar.h>

#include <string>
#include <string_view>

// An optimised grammar as bytes, for its way from a compiler process to the server. XGrammar's own JSON repeats the
// states of all rules for each rule, so its size is quadratic.
namespace talus {

std::string pack_grammar(const xgrammar::Grammar& grammar);
// `bytes` came from pack_grammar in the same program.
xgrammar::Grammar unpack_grammar(std::string_view bytes);

}  // namespace talus
