#pragma once

#include <arm_neon.h>

#include "backends/cpu/simd/vectors.h"

namespace talus::cpu::TALUS_ISA {

constexpr int kPatchRows = 5;
constexpr int kPairRows = 2;
constexpr bool kNarrowSums = false;
constexpr bool kSignedProducts = true;  // `dot` reads the weights as signed

TALUS_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
TALUS_INLINE Floats max(Floats a, Floats b) { return vmaxnmq_f32(a, b); }
TALUS_INLINE Floats min(Floats a, Floats b) { return vminnmq_f32(a, b); }
TALUS_INLINE Floats sqrt(Floats values) { return vsqrtq_f32(values); }
TALUS_INLINE Ints nearest(Floats values) { return vcvtnq_s32_f32(values); }
TALUS_INLINE Floats from_f16(Halves bits) { return vcvt_f32_f16(vreinterpret_f16_u16(bits)); }
TALUS_INLINE Halves to_f16(Floats values) { return vreinterpret_u16_f16(vcvt_f16_f32(values)); }
TALUS_INLINE Words widen(Halves values) { return vmovl_u16(values); }

TALUS_INLINE Halves widen_to_halves(Bytes values) {
  return vreinterpret_u16_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(load<uint32_t>(&values))))));
}

TALUS_INLINE Ints widen(Bytes values) { return vmovl_s16(vreinterpret_s16_u16(widen_to_halves(values))); }
TALUS_INLINE Bytes narrow(Ints values) { return __builtin_convertvector(values, Bytes); }

TALUS_INLINE Words look_up(const uint8_t* table, Words bytes) {
  return vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_u32(bytes)));
}

template <bool kNarrow>
TALUS_INLINE Ints dot(Ints sums, Words weights, Words inputs) {
  return vdotq_s32(sums, vreinterpretq_s8_u32(weights), vreinterpretq_s8_u32(inputs));
}

}  // namespace talus::cpu::TALUS_ISA
