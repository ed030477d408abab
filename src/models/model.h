#pragma once

#include <optional>
#include <vector>

#include "nn/decoder_layer.h"
#include "nn/token_table.h"

namespace talus {

// A decoder-only language model of any family, or one pipeline stage of it.
class Model {
 public:
  explicit Model(const LoadContext& load);

  // The last stage writes the normalised final state of each output row to `states`.
  void forward(Stream& stream, const AttentionMetadata& metadata, int capacity, const Matrix& states) const;

  ForwardPass begin(Stream& stream, const AttentionMetadata& metadata, int capacity) const;
  // Loads it if this stage has none.
  TokenTable embedding(const LoadContext& load) const;

  // Of the last stage.
  const TokenTable& head() const { return *head_; }

 private:
  // Sends or receives what `next_layer` needs from the layers before it.
  template <class Transfer>
  void cross_cut(const ForwardPass& pass, const Matrix& residual, int next_layer, int peer) const;

  ModelConfig config_;
  RankGroup* pipeline_;
  Range own_layers_;
  const float* inverse_frequencies_;
  std::optional<TokenTable> embedding_;
  std::optional<TokenTable> head_;
  std::optional<Norm> final_norm_;
  std::vector<DecoderLayer> layers_;
};

}  // namespace talus
