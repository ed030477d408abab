#pragma once

#include <filesystem>

#include "dialects/config.h"

namespace talus {

struct BatchConfig {
  std::filesystem::path input;
  std::filesystem::path output;
  bool resume = false;
};

// Answers each line of an OpenAI batch file as the server would. A bad line gets an error record, and the rest go on.
// If every line fails, so does the run.
void run_batch(const BatchConfig& config, ServerConfig server_config, const EngineConfig& engine_config);

}  // namespace talus
