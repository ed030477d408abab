#pragma once

#include <vector>

#include "device/cache.h"
#include "device/tensor.h"
#include "device/weight.h"

namespace talus {

// What an op touches, as its operands() lists it. The CPU orders and fuses ops by this list, the planner finds their
// weights in it, and piecewise graphs leave out those that read a cache.
struct Operands {
  struct TensorUse {
    Tensor tensor;
    bool written;
    bool by_row;  // row r of the op touches only row r of the tensor
  };
  enum class CacheKind : uint8_t {
    slots,  // one layer's keys or values, in the back end's own layout
    state,  // one layer's float32 pieces, which are alike on every device
    pool,   // whole pages, and so every layer's cache
  };
  struct CacheUse {
    const std::byte* data;  // tells one layer's cache from another's
    bool written;
    CacheKind kind = CacheKind::slots;
  };

  std::vector<TensorUse> tensors;
  std::vector<CacheUse> caches;
  std::vector<const Weight**> weights;  // point into the op

  // An optional tensor that has no data is left out.
  void reads(const Tensor& tensor) { add({tensor, false, true}); }
  void reads_any_row(const Tensor& tensor) { add({tensor, false, false}); }
  // This covers reading it too.
  void writes(const Tensor& tensor) { add({tensor, true, true}); }
  void reads(const CacheView& cache) { caches.push_back({cache.data, false}); }
  void writes(const CacheView& cache) { caches.push_back({cache.data, true}); }
  // The layers' states share tiles, and so have the same `data`. Each one's first piece stands for it.
  void reads(const StateCache& cache) { caches.push_back({first_piece_of(cache), false, CacheKind::state}); }
  void writes(const StateCache& cache) { caches.push_back({first_piece_of(cache), true, CacheKind::state}); }
  void writes_pages(const CacheView& pool) { caches.push_back({pool.data, true, CacheKind::pool}); }
  void reads(const Weight*& weight) { weights.push_back(&weight); }

  // The rows that the op works on, which are those of the first tensor that it touches row by row.
  Rows rows() const;
  bool reads_cache() const;

 private:
  void add(const TensorUse& use) {
    if (use.tensor.data != nullptr) tensors.push_back(use);
  }
  static const std::byte* first_piece_of(const StateCache& cache);
};

template <class AnyOp>
Operands operands_of(AnyOp& op) {
  Operands operands;
  op.operands(operands);
  return operands;
}

}  // namespace talus
