#pragma once

#include <cstddef>

namespace talus {

// Cache slots are stored in tiles of this many, whatever the block size. The back end lays out the inside of a tile.
constexpr int kTileSlots = 16;

struct PagedStorage {
  std::byte* data = nullptr;
  size_t tile_stride = 0;  // bytes

  std::byte* tile_of(int slot) const { return data + static_cast<size_t>(slot / kTileSlots) * tile_stride; }
};

struct KvCache : PagedStorage {
  int heads = 0;
  int head_dim = 0;
};

// One row a token for all heads: the compressed keys and values, then the rotated part of the key.
struct LatentCache : PagedStorage {
  int rank = 0;
  int rope_dim = 0;

  int width() const { return rank + rope_dim; }
};

struct IndexKeyCache : PagedStorage {
  int dim = 0;
};

}  // namespace talus
