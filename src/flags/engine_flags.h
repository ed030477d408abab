#pragma once

#include "flags/flag.h"
#include "frontend/loader.h"

namespace talus {

std::span<const Flag<EngineConfig>> engine_flags();

// Reads engine_flags(), and warns of or refuses those of foreign_flags.h. Other names are left to the caller.
// A --log-level takes effect at once, for the whole process.
EngineConfig engine_config(const FlagValues& values);

}  // namespace talus
