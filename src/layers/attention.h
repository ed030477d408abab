#pragma once

#include <optional>

#include "layers/block.h"
#include "layers/linear.h"
#include "layers/norm.h"

namespace talus {

// Grouped-query attention.
class Attention final : public Block {
 public:
  Attention(const LoadContext& load, const std::string& module);

  void add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const override;

 private:
  int query_width_;
  int key_width_;
  float scale_;
  bool interleaved_rope_;
  Linear qkv_;
  Linear output_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  const KvCache& cache_;
};

}  // namespace talus
