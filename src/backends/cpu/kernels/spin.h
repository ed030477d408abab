#pragma once

#include "backends/cpu/simd/simd.h"

namespace talus::cpu::TALUS_ISA {

constexpr int kSpinChains = 12;  // enough independent sums to fill every pipeline

// Hides a value from the optimiser, so that the work that makes or uses it is really done.
template <class Vector>
TALUS_INLINE void conceal(Vector& value) {
  asm volatile("" : TALUS_VECTOR_OPERAND(value));
}

// Runs sum = step(sum, operand) for steps * kSpinChains times, with no memory traffic.
template <class Sums, class Operand, class Step>
TALUS_INLINE void spin(int steps, Operand operand, Step step) {
  Sums sums[kSpinChains] = {};
  for (int i = 0; i < steps; ++i) {
    TALUS_UNROLL
    for (Sums& sum : sums) {
      conceal(operand);
      sum = step(sum, operand);
      conceal(sum);
    }
  }
}

}  // namespace talus::cpu::TALUS_ISA
