#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace talus {

// A file that ships with talus, such as a module. It lies beside the program or library that holds this code, or in
// the lib or bin folder next to that one.
std::optional<std::filesystem::path> find_companion(std::string_view name);

// The program that runs ranks and grammar compilers: this one, or `talus` if this code is in a library.
std::filesystem::path helper_program();

}  // namespace talus
