#include "models/model.h"

#include "models/families.h"

namespace talus {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens";

}  // namespace

Model::Model(const LoadContext& load)
    : config_(load.config),
      pipeline_(load.placement.pipeline),
      own_layers_(load.placement.layers(config_.layers)),
      inverse_frequencies_(load.device.load_vector(config_.rope.inverse_frequencies)) {
  const bool last = load.placement.last_stage();
  const bool tied = last && load.tensors.head_is_embedding();
  if (load.placement.first_stage() || tied) embedding_.emplace(load, kEmbedding);
  if (last) {
    head_ = tied ? *embedding_ : TokenTable(load, "lm_head");
    final_norm_.emplace(load, "model.norm");
  }
  for (int index = own_layers_.first; index < own_layers_.end(); ++index) {
    layers_.push_back(load_decoder_layer(load, index));
  }
}

void Model::forward(Stream& stream, const AttentionMetadata& metadata, int capacity, const Matrix& states) const {
  const ForwardPass pass = begin(stream, metadata, capacity);
  const Matrix residual = stream.matrix(pass.tokens, config_.hidden_size);
  if (own_layers_.first == 0) {
    embedding_->embed(pass, residual);
  } else {
    cross_cut<ReceiveOp>(pass, residual, own_layers_.first, pipeline_->rank() - 1);
  }
  for (size_t index = 0; index + 1 < layers_.size(); ++index) layers_[index].forward(pass, residual);
  if (final_norm_) {
    final_norm_->apply(stream, layers_.back().forward_outputs(pass, residual), states.with_rows(pass.outputs));
  } else {
    layers_.back().forward(pass, residual);
    cross_cut<SendOp>(pass, residual, own_layers_.end(), pipeline_->rank() + 1);
  }
}

ForwardPass Model::begin(Stream& stream, const AttentionMetadata& metadata, int capacity) const {
  ForwardPass pass{stream, metadata, metadata.token_rows(capacity), metadata.output_rows(capacity)};
  pass.angles = stream.matrix(pass.tokens, config_.rope.dimensions());
  if (config_.indexer) pass.selection = stream.indices(pass.tokens, config_.indexer->top_k);
  stream.submit("rope_angles", RopeAnglesOp{pass.token_column(metadata.device.positions), pass.angles,
                                            inverse_frequencies_, config_.rope.magnitude});
  return pass;
}

TokenTable Model::embedding(const LoadContext& load) const {
  return embedding_ ? *embedding_ : TokenTable(load, kEmbedding);
}

template <class Transfer>
void Model::cross_cut(const ForwardPass& pass, const Matrix& residual, int next_layer, int peer) const {
  const Stream::Scope scope(pass.stream);
  pass.stream.submit("pipeline", Transfer{residual, peer, pipeline_});
  if (!config_.indexer || config_.indexer->roles[next_layer] == IndexerRole::full) return;
  const Indices& chosen = pass.selection;
  const Matrix bits{reinterpret_cast<float*>(chosen.data), chosen.rows, chosen.cols, chosen.stride};
  pass.stream.submit("pipeline", Transfer{bits, peer, pipeline_});
}

}  // namespace talus
