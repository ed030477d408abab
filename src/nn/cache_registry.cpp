#include "nn/cache_registry.h"

#include "device/bump_allocator.h"

namespace talus::nn {

void CacheRegistry::arrange(int block_size, int longest_sequence, RankGroup& ranks) {
  for (CacheDemand& demand : demands_) {
    const bool hides_nothing = demand.window >= longest_sequence;
    if (hides_nothing) demand = {CacheSpec::Kind::paged, 0, demand.piece_bytes};
  }
  layout_ = lay_out_pages(demands_, block_size, ranks);
  place(BumpAllocator(nullptr).take<std::byte>(0));  // an address that is enough for measuring the workspace
}

void CacheRegistry::place(std::byte* pool) {
  for (size_t i = 0; i < views_.size(); ++i) {
    const auto [group, tile, offset] = layout_.places[i];
    if (demands_[i].kind != CacheSpec::Kind::state) {
      *views_[i] = {pool + offset, tile_stride(), group, layout_.groups[group].pages_per_block, tile};
      continue;
    }
    *views_[i] = {pool, tile_stride(), group};
    auto& state = static_cast<StateCache&>(*views_[i]);
    state.pieces_per_tile = static_cast<int>(layout_.tile_bytes / demands_[i].piece_bytes);
    state.first_piece = tile * state.pieces_per_tile + static_cast<int>(offset / demands_[i].piece_bytes);
  }
}

size_t CacheRegistry::bytes_of(int64_t pages) const {
  return ceil_div(pages * block_size(), kTileSlots) * tile_stride();
}

}  // namespace talus::nn
