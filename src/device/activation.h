#pragma once

#include <cmath>
#include <cstdint>

#include "device/portable.h"

namespace talus {

enum class Activation : uint8_t { identity, sigmoid, silu, gelu_tanh };

// The functions below take their exponential from such a type, so that one formula serves a float on the host, a float
// on the GPU and a SIMD vector.
struct ScalarMath {
  template <class T>
  static TALUS_PORTABLE T exp(T x) {
    return std::exp(x);
  }
};

template <class Math = ScalarMath, class T>
TALUS_PORTABLE T activate(Activation activation, T x) {
  switch (activation) {
    case Activation::identity:
      break;
    case Activation::sigmoid:
      return 1 / (1 + Math::exp(-x));
    case Activation::silu:
      return x / (1 + Math::exp(-x));
    case Activation::gelu_tanh:
      // x (1 + tanh u) / 2 is x sigmoid(2u), where u = sqrt(2 / pi) (x + 0.044715 x^3).
      return x / (1 + Math::exp(-1.59576912f * (x + 0.044715f * x * x * x)));
  }
  return x;
}

}  // namespace talus
