#pragma once

#include <optional>

#include "flags/flag.h"
#include "frontend/loader.h"

namespace talus {

struct ChatConfig {
  std::string system_prompt;
  std::string template_variables = "{}";  // a JSON object
  std::optional<float> temperature;
  std::optional<int> max_tokens;
};

std::span<const Flag<ChatConfig>> chat_flags();

// Answers each line of stdin on stdout, until stdin ends. SIGINT stops a reply.
void run_chat(const ChatConfig& config, const EngineConfig& engine_config);

}  // namespace talus
