#include "backends/cpu/ops/tile_reader.h"

#include <algorithm>
#include <cstring>

namespace talus::cpu {

const std::byte* TileReader::gather(int index, std::byte* spare) const {
  const size_t element = element_bytes(layout_.encoding);
  const int slots = std::min(kTileSlots, batch_.seq_lens[request_] - index * kTileSlots);
  for (int lane = std::max(first_position_ - index * kTileSlots, 0); lane < slots; ++lane) {
    const int slot = batch_.slot(cache_, request_, index * kTileSlots + lane);
    const std::byte* const tile = cache_.tile_of(slot) + head_offset_;
    // Keys, values and scales are each a sequence of [slot][piece] arrays.
    const auto copy_pieces = [&](size_t begin, size_t end, size_t piece) {
      for (size_t offset = begin; offset < end; offset += kTileSlots * piece) {
        std::memcpy(spare + offset + lane * piece, tile + offset + slot % kTileSlots * piece, piece);
      }
    };
    copy_pieces(0, layout_.values_offset, element);
    copy_pieces(layout_.values_offset, layout_.scales_offset, kPanelRows * element);
    copy_pieces(layout_.scales_offset, layout_.bytes, sizeof(float));
  }
  return spare;
}

}  // namespace talus::cpu
