#pragma once

#include "device/rank_group.h"

namespace talus {

// Pins this thread, and those that it starts, to its part of the processors that it shares with other ranks of `host`.
// A part is whole cores of as few NUMA nodes as possible, and memory follows it by first touch. Returns how many
// threads the rank should run, or 0 if there are fewer processors than ranks.
int take_share_of_cores(RankGroup& host);

}  // namespace talus
