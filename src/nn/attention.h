#pragma once

#include <optional>

#include "nn/block.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace talus {

// The norm of queries or keys. One that spans all heads first gathers the other ranks'.
class HeadsNorm {
 public:
  HeadsNorm(const LoadContext& load, const std::string& module, int heads);

  // Works in place unless it gathers.
  Matrix operator()(Stream& stream, const Matrix& heads) const;

 private:
  std::vector<float> gathered_weights(const LoadContext& load, const std::string& module, int heads) const;

  RankGroup* ranks_;
  Norm norm_;
};

// Grouped-query attention. Tensor-parallel ranks split the heads.
class Attention final : public Block {
 public:
  Attention(const LoadContext& load, const std::string& module);

  void add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const override;

 private:
  Range queries_;  // this rank's columns
  Range keys_;
  float scale_;
  bool interleaved_rope_;
  Linear qkv_;
  Linear output_;
  std::optional<HeadsNorm> query_norm_;
  std::optional<HeadsNorm> key_norm_;
  const KvCache& cache_;
};

}  // namespace talus
