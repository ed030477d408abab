#include "nn/cache_registry.h"

namespace talus {

// Attention reads the same few kilobytes of tile after tile. Were the stride a multiple of a processor cache's way
// size, they would all compete for the same sets.
size_t CacheRegistry::tile_stride() const {
  constexpr size_t kLargeTile = size_t{256} << 10;
  return tile_bytes_ + 576 + (tile_bytes_ >= kLargeTile ? 8192 : 0);
}

void CacheRegistry::place(std::byte* storage) {
  for (Entry& entry : entries_) {
    std::visit([&](PagedStorage& cache) { cache = {storage + entry.offset, tile_stride()}; }, entry.cache);
  }
}

}  // namespace talus
