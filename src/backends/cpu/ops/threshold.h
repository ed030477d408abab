#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

namespace talus::cpu {

// Unsigned integers that order as the floats do, with -0 equal to +0.
inline uint32_t order_key(float value) {
  const auto bits = std::bit_cast<uint32_t>(value + 0.0f);
  return bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | 0x80000000);
}

// The largest of `values` at which those no smaller weigh `target` or more, or the smallest if none does.
// A radix selection: linear time, with no sort. It overwrites `values`, which must not be empty.
template <class Weigh>
float find_threshold(std::span<float> values, double target, Weigh weigh) {
  constexpr int kDigitBits = 8;
  constexpr uint32_t kDigits = 1 << kDigitBits;
  while (true) {
    uint32_t low = UINT32_MAX;
    uint32_t high = 0;
    for (const float value : values) {
      low = std::min(low, order_key(value));
      high = std::max(high, order_key(value));
    }
    if (low == high) return values[0];
    const int shift = std::max(0, static_cast<int>(std::bit_width(high - low)) - kDigitBits);
    const auto digit_of = [&](float value) { return (order_key(value) - low) >> shift; };

    decltype(weigh(0.0f)) weights[kDigits] = {};
    for (const float value : values) weights[digit_of(value)] += weigh(value);
    uint32_t digit = (high - low) >> shift;
    for (; digit > 0 && weights[digit] < target; --digit) target -= weights[digit];

    size_t kept = 0;
    for (const float value : values) {
      values[kept] = value;
      kept += digit_of(value) == digit ? 1 : 0;
    }
    values = values.first(kept);
  }
}

inline float kth_largest(std::span<float> values, int k) {
  return find_threshold(values, k, [](float /*value*/) { return 1; });
}

}  // namespace talus::cpu
