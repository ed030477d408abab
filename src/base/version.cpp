#include "base/version.h"

namespace talus {

std::string_view version() { return TALUS_VERSION; }

}  // namespace talus
