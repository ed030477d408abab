#pragma once

#include <algorithm>
#include <cstdint>

#include "base/numeric.h"
#include "device/tensor.h"

namespace talus {

// Hands out consecutive, cache-line-aligned pieces of one allocation. Without a base it only measures.
class BumpAllocator {
 public:
  explicit BumpAllocator(std::byte* base) : base_(base == nullptr ? kDryBase : reinterpret_cast<uintptr_t>(base)) {}

  template <class T>
  T* take(size_t count) {
    T* const piece = reinterpret_cast<T*>(base_ + used_);
    used_ += round_up(count * sizeof(T), 64);
    peak_ = std::max(peak_, used_);
    return piece;
  }

  // Rows start an odd number of cache lines apart, so that a column does not fall into a few cache sets.
  template <class T>
  View<T> take_rows(Rows rows, int cols) {
    const int stride = static_cast<int>((ceil_div(cols * sizeof(T), 64) | 1) * 64 / sizeof(T));
    return {take<T>(static_cast<size_t>(rows.capacity) * stride), rows, cols, stride};
  }

  Tensor take_tensor(Rows rows, int cols, DType dtype) {
    const auto size = static_cast<int>(size_of(dtype));
    const View<std::byte> bytes = take_rows<std::byte>(rows, cols * size);
    return {bytes.data, dtype, rows, cols, bytes.stride / size};
  }

  size_t used() const { return used_; }
  size_t peak() const { return peak_; }
  void rewind(size_t used) { used_ = used; }

 private:
  static constexpr uintptr_t kDryBase = 4096;  // not null, so that arithmetic on the pieces is defined

  uintptr_t base_;
  size_t used_ = 0;
  size_t peak_ = 0;
};

}  // namespace talus
