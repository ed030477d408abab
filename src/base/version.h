#pragma once

#include <string_view>

namespace talus {

std::string_view version();

}  // namespace talus
