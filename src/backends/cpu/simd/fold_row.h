#pragma once

#include "backends/cpu/simd/simd.h"

namespace talus::cpu::TALUS_ISA {

// Folds term(vector) over `values` in four independent chains, which hide the combining instruction's latency.
// The last vector is filled up with `filler`, whose term must equal `identity`.
template <class Term, class Combine>
TALUS_INLINE float fold_row(const float* values, int count, float filler, float identity, Term term, Combine combine) {
  Floats chains[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  int i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    TALUS_UNROLL
    for (int chain = 0; chain < 4; ++chain)
      chains[chain] = combine(chains[chain], term(load(values + i + chain * kLanes)));
  }
  for (; i < count; i += kLanes) chains[0] = combine(chains[0], term(load_first(values + i, count - i, filler)));
  return reduce(combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])), combine)[0];
}

constexpr auto kSame = [](Floats values) { return values; };

}  // namespace talus::cpu::TALUS_ISA
