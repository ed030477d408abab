#include "backends/cpu/kernels/entry_points.h"

namespace talus::cpu::TALUS_ISA {

#if defined(TALUS_BF16_PRODUCTS)
constexpr InputKind kBf16Inputs = InputKind::bf16;
#elif defined(TALUS_INT16_PRODUCTS)
constexpr InputKind kBf16Inputs = InputKind::int16;
#else
constexpr InputKind kBf16Inputs = InputKind::f32;
#endif

extern const Kernels kKernels;

constexpr Kernels kKernels = {
    .name = TALUS_ISA_NAME,
    .bf16_inputs = kBf16Inputs,
    .bounds_int8 = kNarrowSums,
    .op_kernel = op_kernel,
    .prepare_inputs = prepare_inputs,
    .multiply = multiply,
    .quantize_block = quantize_block,
    .to_fixed_point = to_fixed_point,
    .store_head = store_head,
    .store_latent = store_latent,
    .attend = attend,
    .attend_latent = attend_latent,
    .score_index = score_index,
    .fold = fold,
    .finish = finish,
    .largest = largest,
    .exponentiate = exponentiate,
    .sum_at_least = sum_at_least,
    .stream_memory = stream_memory,
    .spin_float = spin_float,
    .spin_integer = spin_integer,
};

}  // namespace talus::cpu::TALUS_ISA
