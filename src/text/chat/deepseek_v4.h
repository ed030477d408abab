#pragma once

#include <string>

#include "text/chat/conversation.h"

namespace talus::chat {

// The prompt of DeepSeek-V4, whose checkpoint has no chat template. Throws InvalidRequest.
std::string encode_deepseek_v4(const Conversation& conversation);

}  // namespace talus::chat
