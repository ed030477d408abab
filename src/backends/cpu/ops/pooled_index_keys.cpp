#include "backends/cpu/ops/pooled_index_keys.h"

#include <cstring>

#include "backends/cpu/cache_layout.h"

namespace talus::cpu {
namespace {

// The sizes that pools of four give are spelled out, so that each copy is one move.
void copy_runs(std::byte* to, size_t to_stride, const std::byte* from, size_t from_stride, size_t bytes, int runs) {
  const auto copy = [&](auto size) {
    for (int run = 0; run < runs; ++run) std::memcpy(to + run * to_stride, from + run * from_stride, size);
  };
  if (bytes == 8) return copy(std::integral_constant<size_t, 8>{});
  if (bytes == 16) return copy(std::integral_constant<size_t, 16>{});
  copy(bytes);
}

}  // namespace

void lower_pooled_index_keys(const StoreIndexKeysOp& op, Lowering& to) {
  const HeadLayout layout = head_layout(op.cache, to.options);
  const size_t element = element_bytes(layout.encoding);
  const size_t run = kTileSlots / op.cache.slots_per_row() * element;
  const auto spare = to.per_thread<std::byte>(layout.bytes);
  to.for_rows(to.rows, to.operands() + any_row(writes(spare)), [=, &kernels = to.kernels](int row, int thread) {
    if (!op.metadata->host.ends_pool(op.cache, row)) return;
    const int slot = op.metadata->host.pool_slot_of_token(op.cache, row);
    kernels.store_head(layout, op.rows.floats(row), nullptr, spare.row(thread), 0);
    copy_runs(op.cache.tile_of(slot) + slot % kTileSlots * element, run, spare.row(thread), kTileSlots * element,
              element, layout.dim);
  });
}

const std::byte* gather_pooled_index_keys(const SelectOp& op, const HeadLayout& layout, int token, int index,
                                          std::byte* spare) {
  const MetadataView& batch = op.metadata->host;
  const size_t element = element_bytes(layout.encoding);
  const int rows = kTileSlots / op.cache.slots_per_row();
  const int lanes = std::min(kTileSlots, batch.whole_pools(op.cache, token) - index * kTileSlots);
  for (int lane = 0; lane < lanes; lane += rows) {
    const int slot = batch.pool_slot(op.cache, batch.request_of[token], index * kTileSlots + lane);
    copy_runs(spare + lane * element, kTileSlots * element, op.cache.tile_of(slot), rows * element, rows * element,
              layout.dim);
  }
  return spare;
}

}  // namespace talus::cpu
