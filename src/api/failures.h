#pragma once

#include <stdexcept>

#include "base/error.h"

namespace talus {

// The public API throws only standard exceptions. Runs `action`, and turns a `Fault` into std::invalid_argument.
template <class Fault = InvalidRequest, class Action>
auto blaming_the_caller(Action action) {
  try {
    return action();
  } catch (const Fault& fault) {
    throw std::invalid_argument(fault.what());
  }
}

}  // namespace talus
