#pragma once

#include <memory>

#include "nn/block.h"
#include "nn/norm.h"

namespace talus {

struct LayerBlocks {
  std::unique_ptr<Block> attention;
  std::unique_ptr<Block> feed_forward;
};

// A pre-norm transformer layer.
class DecoderLayer {
 public:
  DecoderLayer(const LoadContext& load, const std::string& module, LayerBlocks blocks);

  void forward(const ForwardPass& pass, const Matrix& residual) const;

  // For a last layer, whose feed-forward result matters only in the pass's output rows. Returns those.
  Matrix forward_outputs(const ForwardPass& pass, const Matrix& residual) const;

 private:
  void add_block(const ForwardPass& pass, const Norm& norm, const Block& block, const Matrix& residual) const;

  RankGroup* ranks_;
  Norm attention_norm_;
  Norm feed_forward_norm_;
  LayerBlocks blocks_;
};

}  // namespace talus
