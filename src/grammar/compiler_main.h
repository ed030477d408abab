#pragma once

#include <string_view>

namespace talus {

// GrammarCompiler starts helper_program() with this one argument. Its main() must then return grammar_compiler_main().
constexpr std::string_view kGrammarCompilerArgument = "--grammar-compiler-process";

// Compiles what arrives on standard input, which is a socket, until that closes.
int grammar_compiler_main();

}  // namespace talus
