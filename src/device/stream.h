#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/numeric.h"
#include "device/device.h"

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

  size_t used() const { return used_; }
  size_t peak() const { return peak_; }
  void rewind(size_t used) { used_ = used; }

 private:
  static constexpr uintptr_t kDryBase = 4096;  // not null, so that arithmetic on the pieces is defined

  uintptr_t base_;
  size_t used_ = 0;
  size_t peak_ = 0;
};

// What layers run on. The sink decides whether a call is launched, recorded or dropped.
class Stream {
 public:
  using Sink = std::function<void(const Call&)>;

  // Gives back, when it ends, the workspace taken since it began.
  class Scope {
   public:
    explicit Scope(Stream& stream) : workspace_(stream.workspace_), start_(workspace_.used()) {}
    ~Scope() { workspace_.rewind(start_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    BumpAllocator& workspace_;
    size_t start_;
  };

  Stream(const Device& device, std::byte* workspace, Sink sink)
      : device_(device), workspace_(workspace), sink_(std::move(sink)) {}

  Matrix matrix(Rows rows, int cols) { return workspace_.take_rows<float>(rows, cols); }
  Indices indices(Rows rows, int cols) { return workspace_.take_rows<int32_t>(rows, cols); }

  // The op's scratch lasts until the scope ends, since neighbours that shared it could not be fused.
  void submit(const char* name, const Op& op) {
    sink_({name, op, workspace_.take<std::byte>(device_.scratch_bytes(op))});
  }

  size_t peak_bytes() const { return workspace_.peak(); }

 private:
  const Device& device_;
  BumpAllocator workspace_;
  Sink sink_;
};

}  // namespace talus
