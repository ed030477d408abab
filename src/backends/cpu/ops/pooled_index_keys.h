#pragma once

#include "backends/cpu/lowering.h"

// A tile of pooled index keys is [dim][row] like any other, but has fewer than 16 rows. The kernels take whole tiles,
// so keys pass through a spare one on their way in and out.
namespace talus::cpu {

void lower_pooled_index_keys(const StoreIndexKeysOp& op, Lowering& to);

// Fills `spare` with the token's whole pools among [16 * index, 16 * index + 16), and returns it.
const std::byte* gather_pooled_index_keys(const SelectOp& op, const HeadLayout& layout, int token, int index,
                                          std::byte* spare);

}  // namespace talus::cpu
