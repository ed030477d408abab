#pragma once

#include <memory>

#include "ranks/config.h"

namespace talus {

// A worker whose steps run on ranks in other processes. Returns once they have loaded. If one dies, or a step outlasts
// the timeout, the whole job is ended and collect() throws.
std::unique_ptr<Worker> make_remote_worker(const CheckpointOptions& checkpoint, const WorkerConfig& worker,
                                           const ParallelConfig& parallel);

}  // namespace talus
