#pragma once

#include <optional>

#include "nn/block.h"
#include "nn/indexer.h"

namespace talus {

// Multi-head latent attention, always in its absorbed form, so that prefill and decode give the same bits.
// In a sparse model it reads only the selected positions. Tensor-parallel ranks split the heads, and each keeps
// the whole cache and indexer.
class LatentAttention final : public Block {
 public:
  // A layer without its own indexer, in a sparse model, uses the selection of an earlier one.
  LatentAttention(const LoadContext& load, const std::string& module, bool owns_indexer);

  void add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const override;

 private:
  void load_absorbed(const LoadContext& load, const std::string& module);

  LatentConfig shape_;
  Share share_;
  float scale_;
  bool interleaved_rope_;
  Linear down_;  // the query, or its low-rank form, then the cache row
  Norm latent_norm_;
  Linear output_;
  std::optional<Norm> query_norm_;
  std::optional<Linear> query_up_;
  std::optional<Linear> absorb_keys_;
  std::optional<Linear> expand_values_;
  std::optional<Indexer> indexer_;
  const LatentCache& cache_;
};

}  // namespace talus
