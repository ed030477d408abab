#pragma once

#include <deque>
#include <memory>

#include "nn/context.h"
#include "runtime/pass.h"

namespace talus {

// Owns the device and what all passes share: one workspace, and one allocation for every cache.
// Models are loaded and passes added first; then the memory is measured, and then allocated by start().
class Runtime {
 public:
  Runtime(std::unique_ptr<Device> device, Precision precision, GraphConfig graphs, const Placement& placement = {});

  Device& device() const { return *device_; }
  const Placement& placement() const { return placement_; }
  const CacheRegistry& caches() const { return caches_; }
  const Buffer& cache_storage() const { return cache_storage_; }

  LoadContext load_context(Checkpoint& checkpoint, const Placement& placement);
  Pass& add_pass(PassInputs& inputs, PassCapacity capacity, Pass::Body body);

  // Memory that carries values from one pass to another.
  template <class T>
  View<T> lasting_rows(int rows, int cols) {
    lasting_.push_back(device_->allocate(sizeof(T) * rows * cols));
    return {reinterpret_cast<T*>(lasting_.back().device), {rows, nullptr}, cols, cols};
  }

  // Of the workspace and the lasting rows.
  size_t measure_working_memory();
  size_t cache_bytes(int64_t slots) const { return ceil_div(slots, kTileSlots) * caches_.tile_stride(); }
  // Allocates, warms up and captures.
  void start(int64_t cache_slots);
  // Of every pass.
  void dummy_run(DummyRun kind);

 private:
  size_t workspace_bytes() const;

  std::unique_ptr<Device> device_;
  Precision precision_;
  GraphConfig graphs_;
  Placement placement_;
  CacheRegistry caches_;
  Buffer cache_storage_;
  Buffer workspace_;
  std::vector<Buffer> lasting_;
  std::deque<Pass> passes_;
};

}  // namespace talus
