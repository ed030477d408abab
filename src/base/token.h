#pragma once

#include <cstdint>

namespace talus {

using Token = int32_t;

}  // namespace talus
