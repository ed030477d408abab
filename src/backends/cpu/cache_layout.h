#pragma once

#include "backends/cpu/kernels.h"
#include "base/numeric.h"
#include "device/cache.h"
#include "device/options.h"

namespace talus::cpu {

static_assert(kTileSlots == kPanelRows);

inline Encoding float_cache_encoding(const DeviceOptions& options) {
  if (options.float_cache == FloatCache::bfloat16) return Encoding::bf16;
  const bool wide = options.float_cache == FloatCache::automatic && options.precision == Precision::float32;
  return wide ? Encoding::f32 : Encoding::f16;
}

inline size_t element_bytes(Encoding encoding) { return bits_of(encoding) / 8; }

inline HeadLayout head_layout(Encoding encoding, int dim, bool with_values) {
  const size_t run = kTileSlots * element_bytes(encoding);
  const size_t values_offset = round_up(dim * run, kLineBytes);
  const size_t scales_offset = values_offset + (with_values ? round_up(dim, kPanelRows) * run : 0);
  const size_t scale_bytes = encoding == Encoding::int8 ? sizeof(float) * 2 * kTileSlots : 0;
  return {encoding, dim, values_offset, scales_offset, scales_offset + scale_bytes};
}

inline HeadLayout head_layout(const KvCache& cache, const DeviceOptions& options) {
  return head_layout(options.int8_cache ? Encoding::int8 : float_cache_encoding(options), cache.head_dim, true);
}

inline HeadLayout head_layout(const IndexKeyCache& cache, const DeviceOptions& options) {
  return head_layout(float_cache_encoding(options), cache.dim, false);
}

inline size_t latent_row_bytes(const LatentCache& cache, const DeviceOptions& options) {
  return round_up(cache.width(), kPanelRows) * element_bytes(float_cache_encoding(options));
}

inline std::byte* latent_row(const LatentCache& cache, size_t row_bytes, int slot) {
  return cache.tile_of(slot) + slot % kTileSlots * row_bytes;
}

}  // namespace talus::cpu
