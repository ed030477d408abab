#pragma once

#include <cstddef>

namespace talus {

// The smaller of the affinity mask and the cgroup's CPU quota, rounded down; at least one.
int usable_cores();

// Bytes that this process can still commit: the smaller of the host's available memory and the cgroup's headroom.
size_t available_memory();

}  // namespace talus
