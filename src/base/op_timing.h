#pragma once

#include <cstdint>

namespace talus {

// One op as it ran.
struct OpTiming {
  const char* name = "";  // a string literal
  int64_t start_ns = 0;   // on the steady clock
  int64_t duration_ns = 0;
  double operations = 0;  // a multiply-add counts as two
  double bytes = 0;       // of weights and cache read
  int integer_bits = 0;   // of the operands; 0 for floats
};

}  // namespace talus
