#pragma once

#include <talus/talus.h>

#include "dialects/service.h"

namespace talus {

// One for each prompt, valid and with its grammar compiled. Throws InvalidRequest.
std::vector<Request> requests_for(Service& service, const std::vector<Prompt>& prompts);

}  // namespace talus
