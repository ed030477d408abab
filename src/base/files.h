#pragma once

#include <filesystem>
#include <string>

namespace talus {

// The whole file. An error names the file and the system's reason.
std::string read_file(const std::filesystem::path& path);

}  // namespace talus
