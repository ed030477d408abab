#include "models/families.h"

#include "nn/attention.h"
#include "nn/experts.h"
#include "nn/latent_attention.h"

// A family is its choice of blocks and their tensor names. Its numbers and switches are in ModelConfig.
namespace talus {
namespace {

std::unique_ptr<Block> mlp_or_experts(const LoadContext& load, const std::string& layer, int index) {
  const ModelConfig& config = load.config;
  if (config.experts && (index == config.layers || config.experts->routed_layers[index])) {
    return std::make_unique<Experts>(load, layer + ".mlp");
  }
  return std::make_unique<Mlp>(load, layer + ".mlp", config.mlp_width);
}

LayerBlocks llama_blocks(const LoadContext& load, const std::string& layer, int index) {
  return {std::make_unique<Attention>(load, layer + ".self_attn"), mlp_or_experts(load, layer, index)};
}

LayerBlocks minimax_blocks(const LoadContext& load, const std::string& layer) {
  constexpr ExpertNames kNames{.gate = "w1", .up = "w3", .down = "w2", .correction_bias = "e_score_correction_bias"};
  return {std::make_unique<Attention>(load, layer + ".self_attn"),
          std::make_unique<Experts>(load, layer + ".block_sparse_moe", kNames)};
}

LayerBlocks deepseek_blocks(const LoadContext& load, const std::string& layer, int index) {
  const ModelConfig& config = load.config;
  const bool owns_indexer =
      config.indexer && (index == config.layers || config.indexer->roles[index] == IndexerRole::full);
  return {std::make_unique<LatentAttention>(load, layer + ".self_attn", owns_indexer),
          mlp_or_experts(load, layer, index)};
}

LayerBlocks load_blocks(const LoadContext& load, const std::string& layer, int index) {
  switch (load.config.family) {
    case Family::llama:
    case Family::qwen2:
    case Family::qwen3:
    case Family::qwen3_moe:
    case Family::glm4_moe:
      return llama_blocks(load, layer, index);
    case Family::minimax_m2:
      return minimax_blocks(load, layer);
    case Family::deepseek_v3:
    case Family::deepseek_v32:
    case Family::glm_moe_dsa:
      return deepseek_blocks(load, layer, index);
  }
  __builtin_unreachable();
}

}  // namespace

std::string layer_module(int index) { return "model.layers." + std::to_string(index); }

DecoderLayer load_decoder_layer(const LoadContext& load, int index) {
  const std::string layer = layer_module(index);
  return {load, layer, load_blocks(load, layer, index)};
}

}  // namespace talus
