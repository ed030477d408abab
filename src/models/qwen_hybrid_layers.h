#pragma once

#include "models/config/decoder_config.h"
#include "nn/delta_net.h"

// The sublayers that Qwen3-Next introduced, and that Qwen3.5 and Qwen4 keep with their keys and their tensor names.
namespace talus::models {

struct QwenHybridConfig : DecoderConfig {
  bool attention_bias;
  DeltaShape delta;
  int conv_taps;
  Activation delta_gate = Activation::silu;  // on DeltaNet's output
  bool projects_by_key_head = false;         // as Qwen3-Next stores DeltaNet's input projections
  std::vector<bool> recurrent;               // for each layer
  JsonField mtp_has_own_embedding;

  int key_cols() const { return delta.key_heads * delta.key_dim; }
  int value_cols() const { return delta.value_heads * delta.value_dim; }

  SplitSizes split_sizes() const override;

 protected:
  QwenHybridConfig(const ConfigKeys& keys, const RopeOptions& rope_options);

  // Gives every layer experts, whose chosen scores are normalised, and a shared one.
  void read_experts(const ConfigKeys& keys);
};

class GatedDeltaNet {
 public:
  GatedDeltaNet(const nn::Loader& load, const QwenHybridConfig& c);

  void add_to(const nn::Forward& pass, const Tensor& in, const Tensor& sum, const nn::Rotation& /*rope*/) const;

 private:
  Activation gate_;
  nn::Linear in_proj_qkvz_;
  nn::Linear in_proj_ab_;  // small, and a decay's error lasts for the rest of the sequence, so it is never quantised
  nn::CausalConv conv_;
  nn::DeltaRule delta_rule_;
  nn::Norm norm_;
  nn::Linear out_proj_;
};

// Grouped attention with a sigmoid gate on its output.
class GatedAttention {
 public:
  GatedAttention(const nn::Loader& load, const QwenHybridConfig& c);

  // Without a selection, a token sees every earlier position.
  void add_to(const nn::Forward& pass, const Tensor& in, const Tensor& sum, const nn::Rotation& rope,
              const BlockSelection* selection = nullptr) const;

 private:
  nn::Projection half_of_q_proj(const QwenHybridConfig& c, int half) const;

  Range queries_;  // this rank's columns
  Range keys_;
  nn::Linear qkv_gate_proj_;
  nn::Norm q_norm_;
  nn::Norm k_norm_;
  nn::PagedAttention attend_;
  nn::Linear o_proj_;
};

// An MLP, or experts and a shared one that a sigmoid gate scales.
std::unique_ptr<nn::FeedForward> load_qwen_mlp(const nn::Loader& load, const DecoderConfig& c, int layer);

}  // namespace talus::models
