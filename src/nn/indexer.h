#pragma once

#include "nn/linear.h"
#include "nn/norm.h"

namespace talus {

// Chooses the positions that sparse attention reads.
class Indexer {
 public:
  Indexer(const LoadContext& load, const std::string& module);

  // Caches the tokens' keys and fills pass.selection. `query_latent` is the attention's normalised low-rank query.
  void select(const ForwardPass& pass, const Matrix& in, const Matrix& query_latent) const;

 private:
  bool interleaved_rope_;
  Linear queries_;
  Linear keys_;
  Linear head_weights_;
  Norm key_norm_;
  const IndexKeyCache& cache_;
};

}  // namespace talus
