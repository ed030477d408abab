#include "backends/cpu/kernels/entry_points.h"
#include "backends/cpu/simd/fold_row.h"

// The passes over a row of logits that ops/sample.cpp is built from.
namespace talus::cpu::TALUS_ISA {

float largest(const float* values, int count) { return fold_row(values, count, -kInfinity, -kInfinity, kSame, kMax); }

bool all_finite(const float* values, int count) {
  const auto term = [](Floats x) { return nan_unless_finite(x); };
  return fold_row(values, count, 0, 0, term, kAdd) == 0;
}

void exponentiate(const float* in, float* out, int count, float shift, float factor) {
  for (int i = 0; i < count; i += kLanes) {
    store_first(out + i, count - i, exp((load_first(in + i, count - i) - shift) * factor));
  }
}

float sum_at_least(const float* values, int count, float floor) {
  const auto kept = [floor](Floats x) { return x >= floor ? x : Floats{}; };
  return fold_row(values, count, 0, 0, kept, kAdd);
}

}  // namespace talus::cpu::TALUS_ISA
