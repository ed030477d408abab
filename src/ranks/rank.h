#pragma once

#include <functional>

#include "ranks/channel.h"

namespace talus {

// Joins the MPI job, which must have `ranks` ranks, loads this one's shard and runs steps until the front says to stop.
// Only the leading rank calls `reach_front`. After an error it logs one line and ends the process, which makes the
// launcher end the job.
void run_rank(int ranks, const std::function<Channel()>& reach_front);

}  // namespace talus
