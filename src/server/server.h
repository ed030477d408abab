#pragma once

#include "dialects/config.h"

namespace talus {

// Binds the port, loads the model, and serves until SIGTERM or SIGINT. Throws Error if it cannot start.
void serve(const ServerConfig& config, EngineConfig engine_config);

}  // namespace talus
