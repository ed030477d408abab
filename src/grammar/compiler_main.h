#pragma once

#include <string_view>

namespace talus {

// A program that uses GrammarCompiler starts copies of itself with this one argument. Its main() must then return
// grammar_compiler_main().
constexpr std::string_view kGrammarCompilerArgument = "--grammar-compiler-process";

// Compiles what arrives on standard input, which is a socket, until that closes.
int grammar_compiler_main();

}  // namespace talus
