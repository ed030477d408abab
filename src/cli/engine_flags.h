#pragma once

#include "cli/flag.h"
#include "engine/loader.h"

namespace talus {

std::span<const Flag<EngineConfig>> engine_flags();

// Reads engine_flags(), and warns of or refuses those of foreign_flags.h. Other names are left to the caller.
EngineConfig engine_config(const FlagValues& values);

}  // namespace talus
