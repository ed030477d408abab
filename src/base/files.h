#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace talus {

// The whole file. An error names the file and the system's reason.
std::string read_file(const std::filesystem::path& path);

// Whether `name` stays inside the folder that it is joined to, and is fit to print.
bool is_plain_relative_path(std::string_view name);

}  // namespace talus
