#pragma once

#include <vector>

#include "layers/decoder_layer.h"
#include "layers/linear.h"

namespace talus {

// A decoder-only language model of any family.
class Model {
 public:
  explicit Model(const LoadContext& load);

  // Writes the normalised final state of each output row to `states`.
  void forward(Stream& stream, const AttentionMetadata& metadata, int capacity, const Matrix& states) const;

  ForwardPass begin(Stream& stream, const AttentionMetadata& metadata, int capacity) const;
  void embed(const ForwardPass& pass, const Matrix& out) const;

  const Linear& head() const { return head_; }
  const ModelConfig& config() const { return config_; }

 private:
  ModelConfig config_;
  const float* inverse_frequencies_;
  Linear embedding_;
  Linear head_;
  Norm final_norm_;
  std::vector<DecoderLayer> layers_;
};

}  // namespace talus
