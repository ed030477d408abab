#include "models/model.h"

#include "models/families.h"

namespace talus {

Model::Model(const LoadContext& load)
    : config_(load.config),
      inverse_frequencies_(load.device.load_vector(config_.rope.inverse_frequencies)),
      embedding_(load, "head", {{"model.embed_tokens", config_.vocab_size}}, config_.hidden_size),
      head_(load.tensors.head_is_embedding()
                ? embedding_
                : Linear(load, "head", {{"lm_head", config_.vocab_size}}, config_.hidden_size)),
      final_norm_(load, "model.norm") {
  for (int index = 0; index < config_.layers; ++index) layers_.push_back(load_decoder_layer(load, index));
}

void Model::forward(Stream& stream, const AttentionMetadata& metadata, int capacity, const Matrix& states) const {
  const ForwardPass pass = begin(stream, metadata, capacity);
  const Matrix residual = stream.matrix(pass.tokens, config_.hidden_size);
  embed(pass, residual);
  for (size_t index = 0; index + 1 < layers_.size(); ++index) layers_[index].forward(pass, residual);
  final_norm_.apply(stream, layers_.back().forward_outputs(pass, residual), states.with_rows(pass.outputs));
}

ForwardPass Model::begin(Stream& stream, const AttentionMetadata& metadata, int capacity) const {
  ForwardPass pass{stream, metadata, metadata.token_rows(capacity), metadata.output_rows(capacity)};
  pass.angles = stream.matrix(pass.tokens, config_.rope.dimensions());
  if (config_.indexer) pass.selection = stream.indices(pass.tokens, config_.indexer->top_k);
  stream.submit("rope_angles", RopeAnglesOp{pass.token_column(metadata.device.positions), pass.angles,
                                            inverse_frequencies_, config_.rope.magnitude});
  return pass;
}

void Model::embed(const ForwardPass& pass, const Matrix& out) const {
  pass.stream.submit("embed", EmbedOp{&embedding_.weight(), pass.token_column(pass.metadata.device.token_ids), out});
}

}  // namespace talus
