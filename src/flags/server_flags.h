#pragma once

#include "dialects/batch.h"
#include "dialects/config.h"
#include "flags/flag.h"

namespace talus {

std::span<const Flag<ServerConfig>> server_flags();
std::vector<FlagSpec> server_flag_specs(std::initializer_list<std::string_view> names);

// Also reads VLLM_API_KEY.
ServerConfig server_config(const FlagValues& values);

// The batch command's own flags, and those of server_flags() that have nothing to do with HTTP.
std::vector<FlagSpec> batch_flag_specs();
BatchConfig batch_config(const FlagValues& values);

}  // namespace talus
