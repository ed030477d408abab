#include "backends/cpu/kernels/entry_points.h"

namespace talus::cpu::TALUS_ISA {
namespace {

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

}  // namespace

void normalize(const float* in, float* out, int width, const float* weight, const float* bias, float eps) {
  const auto size = static_cast<float>(width);
  const float mean = bias != nullptr ? fold_row(in, width, 0, 0, kSame, kAdd) / size : 0;
  const auto square = [mean](Floats x) { return (x - mean) * (x - mean); };
  const float inverse = 1 / __builtin_sqrtf(fold_row(in, width, mean, 0, square, kAdd) / size + eps);
  for (int i = 0; i < width; i += kLanes) {
    const int count = width - i;
    const Floats value = (load_first(in + i, count) - mean) * inverse * load_first(weight + i, count);
    store_first(out + i, count, bias != nullptr ? value + load_first(bias + i, count) : value);
  }
}

void rotate(float* values, const float* angles, int pairs, bool interleaved) {
  if (interleaved) {
    for (int pair = 0; pair < pairs; ++pair) {
      const float x = values[2 * pair];
      const float y = values[2 * pair + 1];
      values[2 * pair] = x * angles[pair] - y * angles[pairs + pair];
      values[2 * pair + 1] = y * angles[pair] + x * angles[pairs + pair];
    }
    return;
  }
  for (int i = 0; i < pairs; i += kLanes) {
    const int count = pairs - i;
    const Floats x = load_first(values + i, count);
    const Floats y = load_first(values + pairs + i, count);
    const Floats cos = load_first(angles + i, count);
    const Floats sin = load_first(angles + pairs + i, count);
    store_first(values + i, count, x * cos - y * sin);
    store_first(values + pairs + i, count, y * cos + x * sin);
  }
}

float largest(const float* values, int count) { return fold_row(values, count, -kInfinity, -kInfinity, kSame, kMax); }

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
