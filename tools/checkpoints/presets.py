"""Random checkpoints whose sizes fit no vector width, and which between them use every layout and config feature."""

from dataclasses import dataclass
from typing import Any

from checkpoints.quantize import BlockFp8, CompressedTensors, Layout, ModelSlim


@dataclass
class Preset:
    config: dict[str, Any]
    layout: Layout | None = None
    float_modules: tuple[str, ...] = ("embed_tokens", "lm_head", ".gate", "weights_proj")
    shared_layers_keep_indexers: bool = False
    prompt_lengths: tuple[int, ...] = (5, 37, 90)
    new_tokens: int = 16
    least_selection_gap: float = 5e-5  # in any top-k, as a fraction of the largest score


def config_of(architecture: str, model_type: str, **keys: Any) -> dict[str, Any]:
    return {
        "architectures": [architecture + "ForCausalLM"],
        "model_type": model_type,
        "dtype": "bfloat16",
        "vocab_size": 203,
        "bos_token_id": 201,
        "eos_token_id": 202,
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "max_position_embeddings": 1024,
        **keys,
    }


LATENT = {
    **{"hidden_size": 44, "intermediate_size": 52, "num_key_value_heads": 3, "num_nextn_predict_layers": 0},
    **{"q_lora_rank": 28, "kv_lora_rank": 20, "qk_nope_head_dim": 12, "qk_rope_head_dim": 6, "v_head_dim": 10},
    **{"n_routed_experts": 6, "num_experts_per_tok": 3, "n_group": 3, "topk_group": 2, "moe_intermediate_size": 18},
    "first_k_dense_replace": 1,
}
SPARSE = LATENT | {"num_hidden_layers": 4, "index_n_heads": 9, "index_head_dim": 14, "index_topk": 11}
YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 128}

SMALL_PRESETS = {
    "llama_biases_f16": Preset(config_of("Llama", "llama", dtype="float16", attention_bias=True, mlp_bias=True)),
    "mistral_f32": Preset(
        config_of("Mistral", "mistral", dtype="float32", sliding_window=None)
        | {"hidden_size": 35, "intermediate_size": 57, "num_attention_heads": 10, "num_key_value_heads": 2}
        | {"head_dim": 6, "rope_theta": 1e6}
    ),
    "qwen2_linear_w8a8_static": Preset(
        config_of("Qwen2", "qwen2", rope_scaling={"type": "linear", "factor": 3.0}),
        CompressedTensors("int-quantized", static_activations=True),
    ),
    "qwen2_modelslim_f16": Preset(
        config_of("Qwen2", "qwen2", dtype="float16", num_key_value_heads=3),
        ModelSlim("layers", float16=True),
        float_modules=("embed_tokens", "lm_head", "down_proj"),
    ),
    "qwen3_yarn_fp8_channel": Preset(
        config_of("Qwen3", "qwen3", head_dim=40, tie_word_embeddings=True, attention_bias=True)
        | {"rope_parameters": YARN | {"rope_theta": 5e4, "truncate": False}},
        CompressedTensors("float-quantized"),
    ),
    "qwen3_moe_w4a16_group": Preset(
        config_of("Qwen3Moe", "qwen3_moe", hidden_size=96, intermediate_size=160, head_dim=32, num_hidden_layers=3)
        | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "mlp_only_layers": [1]},
        CompressedTensors("pack-quantized", group_size=32),
    ),
    "minimax_m2_w4a16_channel": Preset(
        config_of("MiniMaxM2", "minimax_m2", hidden_size=52, intermediate_size=27, head_dim=20, rotary_dim=10)
        | {"num_local_experts": 5, "num_experts_per_tok": 3},
        CompressedTensors("pack-quantized"),
    ),
    "glm4_moe_w8a8_dynamic": Preset(
        config_of("Glm4Moe", "glm4_moe", head_dim=28, num_hidden_layers=3, num_nextn_predict_layers=0)
        | {"n_routed_experts": 6, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1, "n_shared_experts": 2}
        | {"moe_intermediate_size": 22, "norm_topk_prob": False, "routed_scaling_factor": 1.5},
        CompressedTensors("int-quantized"),
    ),
    "deepseek_v3_no_query_rank_fp8": Preset(
        config_of("DeepseekV3", "deepseek_v3", **LATENT)
        | {"hidden_size": 72, "q_lora_rank": None, "first_k_dense_replace": 0}
        | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.6}},
        BlockFp8((16, 32)),
    ),
    "deepseek_v32_pattern": Preset(
        config_of("DeepseekV32", "deepseek_v32", **SPARSE, index_topk_pattern="FSSF", attention_bias=True)
        | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
    ),
    "deepseek_v32_frequency_modelslim": Preset(
        config_of("DeepseekV32", "deepseek_v32", **SPARSE, index_topk_freq=3, index_skip_topk_offset=2),
        ModelSlim("self_attn"),
        float_modules=(*Preset.float_modules, "kv_b_proj", "indexer.wk"),
        shared_layers_keep_indexers=True,
    ),
}

# Attention takes DeepSeek-V3.2's published dimensions from transformers' defaults. The weights are 450 MB.
REAL_LAYER = Preset(
    config_of("DeepseekV32", "deepseek_v32", hidden_size=7168, num_attention_heads=128, num_key_value_heads=128)
    | {"num_hidden_layers": 1, "first_k_dense_replace": 1, "intermediate_size": 256, "num_nextn_predict_layers": 0}
    | {"vocab_size": 1024, "max_position_embeddings": 163840}
    | {
        "rope_scaling": YARN
        | {"factor": 40.0, "original_max_position_embeddings": 4096, "mscale": 1.0, "mscale_all_dim": 1.0}
    },
    prompt_lengths=(2200,),
    new_tokens=6,
    least_selection_gap=1e-6,
)

PRESETS = SMALL_PRESETS | {"deepseek_v32_real_layer": REAL_LAYER}
