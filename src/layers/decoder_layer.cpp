#include "layers/decoder_layer.h"

namespace talus {
namespace {

void add_block(const ForwardPass& pass, const Norm& norm, const Block& block, const Matrix& residual) {
  const Stream::Scope scope(pass.stream);
  block.add_to(pass, norm(pass.stream, residual), residual);
}

}  // namespace

DecoderLayer::DecoderLayer(const LoadContext& load, const std::string& module, LayerBlocks blocks)
    : attention_norm_(load, module + ".input_layernorm"),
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

}  // namespace talus
