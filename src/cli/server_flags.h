#pragma once

#include "cli/flag.h"
#include "server/server.h"

namespace talus {

std::span<const Flag<ServerConfig>> server_flags();

// Also reads VLLM_API_KEY.
ServerConfig server_config(const FlagValues& values);

}  // namespace talus
