#pragma once

#include <deque>
#include <variant>

#include "device/device.h"

namespace talus {

// Collects the caches that layers declare, and later places them in one allocation. A tile holds the same slots of
// every cache, so memory is committed in the order in which blocks are first used.
class CacheRegistry {
 public:
  explicit CacheRegistry(const Device& device) : device_(device) {}

  // The view gets its address from place().
  template <class Cache>
  const Cache& declare(const Cache& shape) {
    Entry& entry = entries_.emplace_back(Entry{shape, tile_bytes_});
    tile_bytes_ += device_.tile_bytes(shape);
    return std::get<Cache>(entry.cache);
  }

  template <class Cache>
  int count() const {
    int total = 0;
    for (const Entry& entry : entries_) total += std::holds_alternative<Cache>(entry.cache) ? 1 : 0;
    return total;
  }

  size_t tile_stride() const;
  void place(std::byte* storage);

 private:
  struct Entry {
    std::variant<KvCache, LatentCache, IndexKeyCache> cache;
    size_t offset;
  };

  const Device& device_;
  std::deque<Entry> entries_;
  size_t tile_bytes_ = 0;
};

}  // namespace talus
