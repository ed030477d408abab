#include "backends/cpu/kernels/entry_points.h"
#include "backends/cpu/kernels/spin.h"

// Loops that measure the machine's roofline: its memory bandwidth and its peak arithmetic.
namespace talus::cpu::TALUS_ISA {
namespace {

constexpr size_t kRooflineLeadBytes = 384;  // so light a loop loses a tenth with a longer lead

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
  spin<Floats>(steps, splat(1e-3f), [](Floats sum, Floats x) { return fma(x, x, sum); });
  return 2.0 * kLanes * kSpinChains * steps;
}

double spin_integer(int steps) {
  spin<Ints>(steps, Words{}, [](Ints sum, Words x) { return dot<kNarrowSums>(sum, x, x); });
  return 8.0 * kLanes * kSpinChains * steps;
}

}  // namespace talus::cpu::TALUS_ISA
