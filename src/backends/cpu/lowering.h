#pragma once

#include "backends/cpu/phase.h"
#include "device/ops.h"
#include "device/recorder.h"

namespace talus::cpu {

// What an op needs to turn itself into phases.
struct Lowering {
  const Kernels& kernels;
  const DeviceOptions& options;
  int members;
  BumpAllocator scratch;
  LoweredOp op;

  // Adds a phase that calls body(row, member) for each live row.
  template <class Body>
  void for_rows(Rows rows, std::vector<Access> accesses, Body body) {
    op.phases.push_back({.live_rows = rows.live,
                         .run = [body](const Item& item) { body(item.index, item.member); },
                         .accesses = std::move(accesses)});
  }

  Phase& for_items(std::function<int()> count, std::vector<Access> accesses, std::function<void(const Item&)> body) {
    return op.phases.emplace_back(
        Phase{.count = std::move(count), .run = std::move(body), .accesses = std::move(accesses)});
  }

  // Scratch that phases share, as a single row.
  template <class T>
  View<T> shared(size_t count) {
    return scratch.take_rows<T>({1, nullptr}, static_cast<int>(count));
  }

  // Scratch with a row for each member. A phase lists it as any_row(writes(...)).
  template <class T>
  View<T> per_member(size_t count) {
    return scratch.take_rows<T>({members, nullptr}, static_cast<int>(count));
  }
};

// row_ops.cpp
void lower(const EmbedOp& op, Lowering& to);
void lower(const GatherOp<float>& op, Lowering& to);
void lower(const GatherOp<int32_t>& op, Lowering& to);
void lower(const NormOp& op, Lowering& to);
void lower(const RopeAnglesOp& op, Lowering& to);
void lower(const RopeOp& op, Lowering& to);
void lower(const RouteOp& op, Lowering& to);
// cache_ops.cpp
void lower(const StoreKvOp& op, Lowering& to);
void lower(const StoreLatentOp& op, Lowering& to);
void lower(const StoreIndexKeysOp& op, Lowering& to);
// collectives.cpp
void lower(const AllReduceOp& op, Lowering& to);
void lower(const AllGatherColumnsOp& op, Lowering& to);
void lower(const AllGatherRowsOp& op, Lowering& to);
void lower(const ReduceScatterRowsOp& op, Lowering& to);
void lower(const SendOp& op, Lowering& to);
void lower(const ReceiveOp& op, Lowering& to);
void lower(const ClearOp& op, Lowering& to);
void lower(const LocalIdsOp& op, Lowering& to);
// Each in the file of its name.
void lower(const LinearOp& op, Lowering& to);
void lower(const ExpertsOp& op, Lowering& to);
void lower(const AttentionOp& op, Lowering& to);
void lower(const LatentAttentionOp& op, Lowering& to);
void lower(const SelectOp& op, Lowering& to);
void lower(const SampleOp& op, Lowering& to);

}  // namespace talus::cpu
