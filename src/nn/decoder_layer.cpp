#include "nn/decoder_layer.h"

namespace talus {

DecoderLayer::DecoderLayer(const LoadContext& load, const std::string& module, LayerBlocks blocks)
    : ranks_(load.placement.tensor),
      attention_norm_(load, module + ".input_layernorm"),
      feed_forward_norm_(load, module + ".post_attention_layernorm"),
      blocks_(std::move(blocks)) {}

void DecoderLayer::forward(const ForwardPass& pass, const Matrix& residual) const {
  add_block(pass, attention_norm_, *blocks_.attention, residual);
  add_block(pass, feed_forward_norm_, *blocks_.feed_forward, residual);
}

Matrix DecoderLayer::forward_outputs(const ForwardPass& pass, const Matrix& residual) const {
  add_block(pass, attention_norm_, *blocks_.attention, residual);
  const Matrix kept = pass.stream.matrix(pass.outputs, residual.cols);
  pass.stream.submit("gather", GatherOp<float>{residual, pass.output_rows(), kept});
  add_block(pass, feed_forward_norm_, *blocks_.feed_forward, kept);
  return kept;
}

// The first rank's term includes the residual, so that one sum in place gives the new one.
void DecoderLayer::add_block(const ForwardPass& pass, const Norm& norm, const Block& block,
                             const Matrix& residual) const {
  const Stream::Scope scope(pass.stream);
  const Matrix in = norm(pass.stream, residual);
  if (ranks_->rank() > 0) pass.stream.submit("clear", ClearOp{residual});
  block.add_to(pass, in, residual);
  if (ranks_->size() > 1) pass.stream.submit("all_reduce", AllReduceOp{residual, ranks_});
}

}  // namespace talus
