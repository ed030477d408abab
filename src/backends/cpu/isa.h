#pragma once

#include <string>
#include <vector>

#include "backends/cpu/kernels.h"

namespace talus::cpu {

// Those that this host can run, best first.
std::vector<const Kernels*> runnable_kernels();

// An empty name picks the best.
const Kernels& select_kernels(const std::string& isa);

}  // namespace talus::cpu
