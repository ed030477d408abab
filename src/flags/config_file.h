#pragma once

#include <filesystem>

#include "flags/flag.h"

namespace talus {

// Reads a YAML file whose keys are flags of `specs`, without their dashes. A null or an empty list leaves a flag unset.
FlagValues read_config_file(const std::filesystem::path& path, std::span<const FlagSpec> specs);

}  // namespace talus
