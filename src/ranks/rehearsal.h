#pragma once

#include <functional>

#include "ranks/config.h"
#include "ranks/measuring_device.h"
#include "worker/memory_plan.h"

namespace talus {

// Builds ranks' shards of a model with the code that serves them, but over weights that have only shapes.
class Rehearsal {
 public:
  // The checkpoint's tensors must be shapes only. Without `rank_memory`, the ranks divide what this host has free.
  Rehearsal(Checkpoint& checkpoint, WorkerConfig worker, const ParallelLayout& layout,
            std::optional<size_t> rank_memory);

  // Calls `use` with the runtime of that rank, which can be measured but not started.
  void with_rank(const RankPosition& position, const std::function<void(Runtime&)>& use);
  // The same without speculation.
  void with_undrafted_rank(const RankPosition& position, const std::function<void(Runtime&)>& use);

 private:
  void build(const RankPosition& position, const WorkerConfig& config, const std::function<void(Runtime&)>& use);

  Checkpoint& checkpoint_;
  WorkerConfig worker_;
  ParallelLayout layout_;
  std::unique_ptr<Device> real_;
  size_t memory_;
  MeasuringDevice::Samples samples_;
  std::vector<CacheSpec> groups_;  // of all stages, which share one numbering of pages
};

// Refuses what the workers would refuse once they had loaded: layers that cannot be built, and too little memory.
// `stored_bytes` is the size of the weight files, if there are any.
void rehearse_start(Checkpoint& checkpoint, WorkerConfig worker, const ParallelLayout& layout,
                    std::optional<size_t> stored_bytes);

}  // namespace talus
