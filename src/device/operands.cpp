#include "device/operands.h"

#include <algorithm>

namespace talus {

Rows Operands::rows() const { return std::ranges::find(tensors, true, &TensorUse::by_row)->tensor.rows; }

bool Operands::reads_cache() const { return std::ranges::count(caches, false, &CacheUse::written) > 0; }

const std::byte* Operands::first_piece_of(const StateCache& cache) {
  if (cache.pieces == 0) return nullptr;
  const size_t offset = sizeof(float) * cache.piece_floats * (cache.first_piece % cache.pieces_per_tile);
  return cache.tile_of(cache.first_piece / cache.pieces_per_tile * kTileSlots) + offset;
}

}  // namespace talus
