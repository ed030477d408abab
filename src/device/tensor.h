#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace talus {

// A row count that ops read when they run, so that one recording serves every batch that fits.
struct Rows {
  int capacity = 0;
  const int32_t* live = nullptr;  // a device address; rows from *live on are padding, and are never touched
};

// A row-major view of device memory.
template <class T>
struct View {
  T* data = nullptr;
  Rows rows;
  int cols = 0;
  int stride = 0;  // elements from one row to the next

  T* row(int index) const { return data + static_cast<size_t>(index) * stride; }
  View columns(int first, int count) const { return {data + first, rows, count, stride}; }
  View with_rows(Rows other) const { return {data, other, cols, stride}; }
};

using Matrix = View<float>;
using Indices = View<int32_t>;

// An allocation, which starts as zeros.
struct Buffer {
  std::byte* device = nullptr;
  std::byte* host = nullptr;  // of a mirrored buffer; equal to `device` where the two share memory
  size_t bytes = 0;
  std::shared_ptr<void> owner;

  template <class T>
  T* on_device(T* host_address) const {
    return reinterpret_cast<T*>(device + (reinterpret_cast<const std::byte*>(host_address) - host));
  }
};

}  // namespace talus
