#include "runtime/runtime.h"

#include <algorithm>
#include <chrono>

#include "base/log.h"

namespace talus {

Runtime::Runtime(std::unique_ptr<Device> device, Precision precision, GraphConfig graphs, const Placement& placement)
    : device_(std::move(device)),
      precision_(precision),
      graphs_(std::move(graphs)),
      placement_(placement),
      caches_(*device_) {
  if (placement.world->size() == 1) return;
  for (RankGroup* group : {placement.tensor, placement.pipeline, placement.data}) {
    if (group->size() > 1) device_->join(*group);
  }
  placement.world->all_gather(0);  // no rank loads before its neighbours have seen how much memory is free
}

LoadContext Runtime::load_context(Checkpoint& checkpoint, const Placement& placement) {
  return {checkpoint.config, *checkpoint.tensors, *device_, caches_, precision_, placement};
}

Pass& Runtime::add_pass(PassInputs& inputs, PassCapacity capacity, Pass::Body body) {
  capacity.decode_rows = std::min(capacity.decode_rows, capacity.rows);
  return passes_.emplace_back(*device_, workspace_, graphs_, inputs, capacity, std::move(body));
}

size_t Runtime::measure_working_memory() {
  dummy_run(DummyRun::measure);
  size_t bytes = workspace_bytes();
  for (const Buffer& buffer : lasting_) bytes += buffer.bytes;
  return bytes;
}

void Runtime::start(int64_t cache_slots) {
  workspace_ = device_->allocate(workspace_bytes());
  cache_storage_ = device_->allocate(cache_bytes(cache_slots));
  caches_.place(cache_storage_.device);
  dummy_run(DummyRun::warm_up);
  if (graphs_.mode == GraphMode::none) return;
  const auto start = std::chrono::steady_clock::now();
  dummy_run(DummyRun::capture);
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  log_info("Captured graphs in {:.0f} ms", elapsed.count());
}

void Runtime::dummy_run(DummyRun kind) {
  for (Pass& pass : passes_) pass.dummy_run(kind);
}

size_t Runtime::workspace_bytes() const {
  size_t bytes = 0;
  for (const Pass& pass : passes_) bytes = std::max(bytes, pass.workspace_bytes());
  return bytes;
}

}  // namespace talus
