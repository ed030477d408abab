#include "backends/cpu/kernels/entry_points.h"

namespace talus::cpu::TALUS_ISA {

extern const Kernels kKernels;

constexpr Kernels kKernels = {
    .name = TALUS_ISA_NAME,
#ifdef TALUS_BF16_PRODUCTS
    .bf16_products = true,
#endif
    .bounds_int8 = kNarrowSums,
    .prepare_inputs = prepare_inputs,
    .multiply = multiply,
    .quantize_block = quantize_block,
    .store_head = store_head,
    .store_latent = store_latent,
    .attend = attend,
    .attend_latent = attend_latent,
    .score_index = score_index,
    .fold = fold,
    .finish = finish,
    .normalize = normalize,
    .rotate = rotate,
    .largest = largest,
    .exponentiate = exponentiate,
    .sum_at_least = sum_at_least,
    .stream_memory = stream_memory,
    .spin_float = spin_float,
    .spin_integer = spin_integer,
};

}  // namespace talus::cpu::TALUS_ISA
