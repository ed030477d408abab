#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "device/stored_matrix.h"

namespace talus {

class JsonField;

// Mistral without a sliding window is `llama`.
enum class Family { llama, qwen2, qwen3, qwen3_moe, glm4_moe, minimax_m2, deepseek_v3, deepseek_v32, glm_moe_dsa };

// Every spelling and scaling type, reduced to what a rotation needs.
struct RopeConfig {
  std::vector<float> inverse_frequencies;  // one per rotated pair, rounded as transformers rounds them
  float magnitude = 1;                     // multiplies cos and sin
  bool interleaved = false;                // pairs are (2j, 2j + 1), not (j, j + dimensions / 2)

  int dimensions() const { return 2 * static_cast<int>(inverse_frequencies.size()); }
};

enum class QkNorm { none, per_head, whole_projection };

struct LatentConfig {
  int query_rank = 0;  // 0: a plain q_proj
  int kv_rank = 0;
  int nope_dim = 0;
  int rope_dim = 0;
  int value_dim = 0;
  float inner_norm_eps = 1e-6f;
};

enum class IndexerRole { full, shared };

struct IndexerConfig {
  int heads = 0;
  int head_dim = 0;
  int top_k = 0;
  bool rope_interleaved = false;
  std::vector<IndexerRole> roles;  // one per decoder layer; the first is full
  std::string roles_key;           // the config key that decided `roles`, for messages
  bool share_for_mtp_iteration = false;
};

enum class RouterScore { softmax, sigmoid };

struct ExpertsConfig {
  int count = 0;
  int active = 0;
  int width = 0;
  int shared_width = 0;  // of all shared experts together; 0 if there are none
  RouterScore score = RouterScore::softmax;
  bool correction_bias = false;
  int groups = 1;
  int kept_groups = 1;
  bool normalize = false;
  float scale = 1;
  std::vector<bool> routed_layers;  // one per decoder layer; false means a dense MLP
};

// config.json, parsed and checked once.
struct ModelConfig {
  Family family = Family::llama;
  std::string architecture;
  Encoding stored_encoding = Encoding::bf16;  // the config's dtype
  int vocab_size = 0;
  int hidden_size = 0;
  int layers = 0;
  int mtp_layers = 0;
  int max_positions = 0;  // after rope scaling
  int mlp_width = 0;
  float norm_eps = 0;
  bool tied_embeddings = false;

  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;           // with latent attention, nope_dim + rope_dim
  float attention_scale = 0;  // includes YaRN's mscale where the family applies it there
  bool qkv_bias = false;      // with latent attention, on q_a_proj and kv_a_proj_with_mqa
  bool output_bias = false;
  bool mlp_bias = false;
  QkNorm qk_norm = QkNorm::none;
  RopeConfig rope;

  std::optional<LatentConfig> latent;
  std::optional<IndexerConfig> indexer;
  std::optional<ExpertsConfig> experts;
};

// generation_config.json: the publisher's defaults for requests.
struct GenerationConfig {
  std::vector<Token> eos_tokens;  // from config.json too
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<int> max_new_tokens;

  // Takes the sampling defaults that `object` has, under the keys of generation_config.json.
  void override_with(const JsonField& object);
};

}  // namespace talus
