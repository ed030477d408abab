#include "checkpoint/architectures.h"

#include <array>

namespace talus {
namespace {

constexpr std::string_view kLlamaDefaults = R"(
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 10000)";

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"LlamaForCausalLM", "llama", Family::llama, kLlamaDefaults},
    {"MistralForCausalLM", "mistral", Family::llama, R"(
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "sliding_window": 4096)"},
    {"Qwen2ForCausalLM", "qwen2", Family::qwen2, R"(
      "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768,
      "sliding_window": 4096, "max_window_layers": 28)"},
    {"Qwen3ForCausalLM", "qwen3", Family::qwen3, R"(
      "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768,
      "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128)"},
    {"Qwen3MoeForCausalLM", "qwen3_moe", Family::qwen3_moe, R"(
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
      "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096, "decoder_sparse_step": 1,
      "moe_intermediate_size": 768, "num_experts_per_tok": 8, "num_local_experts": 128)"},
    {"Glm4MoeForCausalLM", "glm4_moe", Family::glm4_moe, R"(
      "vocab_size": 151552, "intermediate_size": 10944, "num_hidden_layers": 46, "num_attention_heads": 96,
      "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
      "moe_intermediate_size": 1408, "num_experts_per_tok": 8, "n_shared_experts": 1, "num_local_experts": 128,
      "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "num_mtp_layers": 1)"},
    {"MiniMaxM2ForCausalLM", "minimax_m2", Family::minimax_m2, R"(
      "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 1536, "num_hidden_layers": 62,
      "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 196608,
      "rope_theta": 5000000, "num_experts_per_tok": 8, "num_local_experts": 256)"},
    {"DeepseekV3ForCausalLM", "deepseek_v3", Family::deepseek_v3, R"(
      "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
      "num_attention_heads": 128, "max_position_embeddings": 4096, "q_lora_rank": 1536, "kv_lora_rank": 512,
      "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "moe_intermediate_size": 2048,
      "num_experts_per_tok": 8, "n_shared_experts": 1, "num_local_experts": 256, "routed_scaling_factor": 2.5,
      "n_group": 8, "topk_group": 4, "first_k_dense_replace": 3, "num_mtp_layers": 1)"},
    {"DeepseekV32ForCausalLM", "deepseek_v32", Family::deepseek_v32, R"(
      "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
      "num_attention_heads": 128, "max_position_embeddings": 163840, "q_lora_rank": 1536, "kv_lora_rank": 512,
      "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "moe_intermediate_size": 2048,
      "num_experts_per_tok": 8, "n_shared_experts": 1, "num_local_experts": 256, "routed_scaling_factor": 2.5,
      "n_group": 8, "topk_group": 4, "first_k_dense_replace": 3, "index_topk": 2048, "index_head_dim": 128,
      "index_n_heads": 64, "indexer_rope_interleave": false)"},
    {"GlmMoeDsaForCausalLM", "glm_moe_dsa", Family::glm_moe_dsa, R"(
      "vocab_size": 154880, "hidden_size": 6144, "intermediate_size": 12288, "num_hidden_layers": 78,
      "num_attention_heads": 64, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 2048,
      "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
      "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "n_shared_experts": 1, "num_local_experts": 256,
      "routed_scaling_factor": 2.5, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 3, "index_topk": 2048,
      "index_head_dim": 128, "index_n_heads": 32, "indexer_rope_interleave": true)"},
});

}  // namespace

// Of two equal keys the later one counts.
JsonField Architecture::all_defaults() const {
  return JsonField::parse(fmt::format("{{{},{}}}", kLlamaDefaults, defaults),
                          fmt::format("config.json, by the defaults of {}", name));
}

const Architecture& find_architecture(const ConfigKeys& keys) {
  const JsonField names = keys["architectures"];
  const JsonField model_type = keys["model_type"];
  const bool by_type = names.empty() && model_type.has_value();
  std::string supported;
  for (const Architecture& architecture : kArchitectures) {
    if (by_type && model_type.string() == architecture.model_type) return architecture;
    for (const JsonField& name : names.items()) {
      if (name.string() == architecture.name) return architecture;
    }
    supported +=
        fmt::format("{}{}", supported.empty() ? "" : ", ", by_type ? architecture.model_type : architecture.name);
  }
  (by_type ? model_type : names).refuse("talus supports only {}", supported);
}

}  // namespace talus
