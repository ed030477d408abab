#pragma once

#include <string>
#include <vector>

#include "backends/cpu/kernels.h"

namespace talus::cpu {

// Those that this host can run, best first.
std::vector<const Kernels*> runnable_kernels();

// Lists one more set, after all others. Tests add those that they emulate, before any device exists.
void offer_kernels(const Kernels& kernels);

// An empty name picks the best.
const Kernels& select_kernels(const std::string& isa);

}  // namespace talus::cpu
