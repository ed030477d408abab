#include "backends/cpu/kernels/entry_points.h"

namespace talus::cpu::TALUS_ISA {
namespace {

constexpr int kChains = 12;                 // enough independent sums to fill every pipeline
constexpr size_t kRooflineLeadBytes = 384;  // so light a loop loses a tenth with a longer lead

// Hides a value from the optimiser, so that the work that makes or uses it is really done.
template <class Vector>
TALUS_INLINE void conceal(Vector& value) {
#if defined(__aarch64__)
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+x"(value));
#endif
}

template <class Sums, class Operand, class Step>
TALUS_INLINE void spin(int steps, Operand operand, Step step) {
  Sums sums[kChains] = {};
  for (int i = 0; i < steps; ++i) {
    TALUS_UNROLL
    for (Sums& sum : sums) {
      conceal(operand);
      sum = step(sum, operand);
      conceal(sum);
    }
  }
}

}  // namespace

double stream_memory(const std::byte* data, size_t bytes) {
  const size_t half = bytes / 2;
  Words sum{};
  for (size_t line = 0; line < half; line += kLineBytes) {
    __builtin_prefetch(data + line + kRooflineLeadBytes);
    __builtin_prefetch(data + half + line + kRooflineLeadBytes);
    sum += load<Words>(data + line) + load<Words>(data + half + line);
  }
  conceal(sum);
  return static_cast<double>(bytes);
}

double spin_float(int steps) {
#ifdef TALUS_BF16_PRODUCTS
  spin<Floats>(steps, Words{}, [](Floats sum, Words x) { return dot_bf16(sum, x, x); });
  return 4.0 * kLanes * kChains * steps;
#else
  spin<Floats>(steps, splat(1e-3f), [](Floats sum, Floats x) { return fma(x, x, sum); });
  return 2.0 * kLanes * kChains * steps;
#endif
}

double spin_integer(int steps) {
  spin<Ints>(steps, Words{}, [](Ints sum, Words x) { return dot<kNarrowSums>(sum, x, x); });
  return 8.0 * kLanes * kChains * steps;
}

}  // namespace talus::cpu::TALUS_ISA
