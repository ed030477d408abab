#pragma once

#include <span>

#include "runtime/runtime.h"
#include "step/step.h"

namespace talus {

// Copies pages within the cache pool, in order with the passes. Few steps copy any, so it launches eagerly.
class PageCopier {
 public:
  explicit PageCopier(Runtime& runtime)
      : runtime_(runtime), inputs_(runtime.device().allocate_mirrored(sizeof(Inputs))) {}

  void copy(std::span<const PageCopy> copies);

 private:
  static constexpr int kCapacity = 1024;

  struct Inputs {
    int32_t count;
    PageCopy copies[kCapacity];
  };

  Runtime& runtime_;
  Buffer inputs_;
};

}  // namespace talus
