#pragma once

#include "backends/cpu/cache_layout.h"
#include "device/attention_metadata.h"

namespace talus::cpu {

// Finds one head's part of the tile that holds positions [16 * index, 16 * index + 16) of a request.
class TileReader {
 public:
  TileReader(const CacheView& cache, const HeadLayout& layout, const MetadataView& batch, int request, int head)
      : cache_(cache), layout_(layout), batch_(batch), request_(request), head_offset_(head * layout.bytes) {}

  // Where the tile begins; enough for a prefetch.
  const std::byte* locate(int index) const {
    return cache_.tile_of(batch_.slot(cache_, request_, index * kTileSlots)) + head_offset_;
  }

  // If blocks are not whole tiles, the slots are scattered, and are copied into `spare` (layout.bytes).
  const std::byte* read(int index, std::byte* spare) const {
    return batch_.block_size % kTileSlots == 0 ? locate(index) : gather(index, spare);
  }

 private:
  const std::byte* gather(int index, std::byte* spare) const;

  const CacheView& cache_;
  const HeadLayout& layout_;
  const MetadataView& batch_;
  int request_;
  size_t head_offset_;
};

}  // namespace talus::cpu
