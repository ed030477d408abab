"""Random checkpoints whose sizes fit no vector width, and which between them use every layout and config feature."""

from dataclasses import dataclass, field, replace
from typing import Any

from checkpoints.quantize import BlockFp8, CompressedTensors, Fp8WithFp4Experts, Layout, ModelSlim, Mxfp4


@dataclass
class Preset:
    config: dict[str, Any]
    layout: Layout | None = None
    float_modules: tuple[str, ...] = ("embed_tokens", "lm_head", ".gate", "weights_proj")
    shared_layers_keep_indexers: bool = False
    prompt_lengths: tuple[int, ...] = (5, 37, 90)
    new_tokens: int = 16
    least_selection_gap: float = 5e-5  # in any top-k, as a fraction of the largest score
    # How tensor names begin in transformers, and what the publisher writes in place of that.
    prefix: tuple[str, str] = ("", "")
    # Shapes of stored tensors that take no part in text generation, by the publisher's names.
    other_tensors: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # The mean and deviation of the tensors whose names end with a key, where the usual ones do not suit.
    distributions: dict[str, tuple[float, float]] = field(default_factory=dict)
    float32_tensors: tuple[str, ...] = ()
    # Experts whose names contain a key are stacked, and the value says whether their last two axes are swapped.
    stacked_experts: dict[str, bool] = field(default_factory=dict)
    # A model type with the same tensors, where transformers builds the language model only inside a larger one.
    tensors_of: str | None = None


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
LINEAR_ROPE = {"rope_type": "linear", "factor": 8.0}

# The long prompt passes every window several times, and the short one's reply crosses the window's edge.
LONG: dict[str, Any] = {"prompt_lengths": (5, 37, 190), "new_tokens": 32}
FOUR_HEADS = {"hidden_size": 56, "intermediate_size": 76, "num_attention_heads": 4, "num_key_value_heads": 2}

# These norms multiply by 1 + weight. The last one's factors have both signs, or a tied head would repeat its input.
GEMMA3_NORMS = {"model.norm.weight": (-1.0, 1.0), "norm.weight": (0.0, 0.2)}
GEMMA3 = Preset(
    config_of("Gemma3", "gemma3_text", hidden_size=44, intermediate_size=58, num_hidden_layers=5)
    | {"num_attention_heads": 4, "head_dim": 20, "query_pre_attn_scalar": 12, "hidden_activation": "gelu_pytorch_tanh"}
    | {"sliding_window": 19, "sliding_window_pattern": 4, "cache_implementation": "hybrid"}
    | {"rope_theta": 2e5, "rope_local_base_freq": 3000, "rope_scaling": LINEAR_ROPE}
    | {"attn_logit_softcapping": None, "final_logit_softcapping": None},
    distributions=GEMMA3_NORMS,
    **LONG,
)

# As in the published configs, the heads, the attention scale, the pattern of layers and both rope bases are defaults.
GEMMA3_NESTED = Preset(
    {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "torch_dtype": "bfloat16",
        "eos_token_id": [1, 106],
        "mm_tokens_per_image": 4,
        "text_config": {"model_type": "gemma3_text", "vocab_size": 203, "max_position_embeddings": 1024}
        | {"hidden_size": 40, "intermediate_size": 36, "num_hidden_layers": 7, "head_dim": 10}
        | {"sliding_window": 27, "rope_scaling": LINEAR_ROPE},
        "vision_config": {"model_type": "siglip_vision_model", "hidden_size": 8, "intermediate_size": 8}
        | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 4, "patch_size": 2}
        | {"vision_use_head": False},
    },
    prefix=("model.", "language_model.model."),
    other_tensors={
        "vision_tower.vision_model.embeddings.patch_embedding.weight": (8, 3, 2, 2),
        "vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.weight": (8, 8),
        "multi_modal_projector.mm_input_projection_weight": (8, 40),
    },
    # Large queries make up for the default scale, which is meant for heads of 256.
    distributions={"q_norm.weight": (3.0, 0.8)} | GEMMA3_NORMS,
    **LONG,
)

WINDOW, FULL = "sliding_attention", "full_attention"
# Small queries make up for an attention scale of 1. As in Gemma 3, the last norm keeps the tied head from repeating.
GEMMA4_NORMS = {"q_norm.weight": (0.4, 0.1), "model.norm.weight": (0.0, 1.0)}

# Like E2B. Of three pipeline stages, the second makes the window layers' keys, and only passes on the full layers'.
GEMMA4 = Preset(
    {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "text_config": {"model_type": "gemma4_text", "dtype": "bfloat16", "vocab_size": 203}
        | {"max_position_embeddings": 1024}
        | FOUR_HEADS
        | {"hidden_size": 36, "intermediate_size": 26, "head_dim": 10, "global_head_dim": 28, "sliding_window": 19}
        | {"num_hidden_layers": 7, "layer_types": [WINDOW, FULL, WINDOW, WINDOW, FULL, WINDOW, FULL]}
        | {"num_kv_shared_layers": 4, "use_double_wide_mlp": True, "final_logit_softcapping": 9.0}
        | {"hidden_size_per_layer_input": 6, "vocab_size_per_layer_input": 203},
    },
    prefix=("model.", "model.language_model."),
    other_tensors={"model.embed_vision.embedding_projection.weight": (36, 8)},
    distributions=GEMMA4_NORMS | {"embed_tokens_per_layer.weight": (0.0, 0.4)},
    **LONG,
)

# Like 26B-A4B, but as transformers saves a language model alone.
GEMMA4_MOE = Preset(
    config_of("Gemma4", "gemma4_text", **FOUR_HEADS)
    | {"hidden_size": 44, "intermediate_size": 38, "head_dim": 12, "sliding_window": 27, "attention_bias": True}
    | {"num_hidden_layers": 3, "layer_types": [WINDOW, WINDOW, FULL], "hidden_size_per_layer_input": 0}
    | {"attention_k_eq_v": True, "per_layer_config": {"2": {"head_dim": 22, "num_key_value_heads": 1}}}
    | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 18}
    | {
        "rope_parameters": {
            WINDOW: {"rope_type": "default", "rope_theta": 3000.0},
            FULL: {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.5, "factor": 2.0},
        }
    },
    distributions=GEMMA4_NORMS | {"router.scale": (7.0, 2.0)},
    **LONG,
)

QWEN3_5 = Preset(
    {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "tie_word_embeddings": False,
        "text_config": {"model_type": "qwen3_5_text", "dtype": "bfloat16", "vocab_size": 203, "eos_token_id": 202}
        | FOUR_HEADS
        | {"hidden_size": 36, "intermediate_size": 34, "head_dim": 24, "max_position_embeddings": 1024}
        | {"attn_output_gate": True, "hidden_act": "silu", "rms_norm_eps": 1e-6}
        | {"num_hidden_layers": 4, "full_attention_interval": 3}
        | {"layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"]}
        | {"linear_num_key_heads": 2, "linear_key_head_dim": 12, "linear_conv_kernel_dim": 4}
        | {"linear_num_value_heads": 4, "linear_value_head_dim": 36, "mamba_ssm_dtype": "float32"}
        | {"mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": False}
        | {
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
            | {"mrope_interleaved": True, "mrope_section": [1, 1, 1]}
        },
        "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2}
        | {"num_position_embeddings": 4, "out_hidden_size": 36},
    },
    prefix=("model.", "model.language_model."),
    other_tensors={"model.visual.patch_embed.proj.weight": (8, 3, 2, 2, 2), "model.visual.pos_embed.weight": (4, 8)},
    # Some heads forget in a few tokens and some in a hundred, so a lost state shows long afterwards.
    distributions={"A_log": (-3.0, 1.5), "dt_bias": (0.0, 0.5), "conv1d.weight": (0.0, 0.5)}
    | {"linear_attn.norm.weight": (1.0, 0.2)}
    | dict.fromkeys(("norm.weight", "norm_embedding.weight", "norm_hidden.weight"), (0.0, 0.2)),
    float32_tensors=("A_log", "linear_attn.norm.weight"),
    **LONG,
)

QWEN3_5_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 14}

# As published, the model's experts are stacked and the MTP layer's are separate.
QWEN3_5_MOE = replace(
    QWEN3_5,
    config=QWEN3_5.config
    | {"architectures": ["Qwen3_5MoeForConditionalGeneration"], "model_type": "qwen3_5_moe"}
    | {
        "text_config": {
            key: value for key, value in QWEN3_5.config["text_config"].items() if key != "intermediate_size"
        }
        | QWEN3_5_EXPERTS
        | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 22, "linear_value_head_dim": 20}
    },
    stacked_experts={"language_model": False},
)

# Three value heads share each key head, and the blocks of scales straddle the interleaved projections.
QWEN3_NEXT = Preset(
    config_of("Qwen3Next", "qwen3_next", **FOUR_HEADS, **QWEN3_5_EXPERTS, head_dim=24, num_hidden_layers=3)
    | {"full_attention_interval": 2, "mlp_only_layers": [1], "shared_expert_intermediate_size": 38}
    | {"linear_num_key_heads": 2, "linear_key_head_dim": 12, "linear_num_value_heads": 6, "linear_value_head_dim": 10}
    | {"norm_topk_prob": False, "rope_theta": 1e7},
    BlockFp8((16, 32)),
    float_modules=(*Preset.float_modules, "conv1d", "in_proj_ba", "shared_expert_gate", "mtp.fc"),
    distributions=QWEN3_5.distributions,
    **LONG,
)


def qwen3_vl(architecture: str, model_type: str, tied: bool, **keys: Any) -> dict[str, Any]:
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [3, 2, 2]}
    return {
        "architectures": [architecture + "ForConditionalGeneration"],
        "model_type": model_type,
        "tie_word_embeddings": tied,
        "text_config": {"model_type": model_type + "_text", "dtype": "bfloat16", "vocab_size": 203, "eos_token_id": 202}
        | FOUR_HEADS
        | {"num_hidden_layers": 2, "head_dim": 14, "max_position_embeddings": 1024, "tie_word_embeddings": tied}
        | {"rope_theta": 5e6, "rope_scaling": rope, **keys},
        "vision_config": QWEN3_5.config["vision_config"] | {"deepstack_visual_indexes": []},
    }


QWEN3_VL = Preset(
    qwen3_vl("Qwen3VL", "qwen3_vl", tied=True),
    prefix=QWEN3_5.prefix,
    other_tensors=QWEN3_5.other_tensors,
    distributions={"language_model.norm.weight": (0.0, 1.0)},
    tensors_of="qwen3",
)

# As in the published 30B and 235B models, the stacks are [experts][inputs][outputs].
QWEN3_VL_MOE = Preset(
    qwen3_vl("Qwen3VLMoe", "qwen3_vl_moe", tied=False, **QWEN3_5_EXPERTS),
    prefix=QWEN3_5.prefix,
    stacked_experts={"": True},
    tensors_of="qwen3_moe",
)

# Only the routed experts are int4.
KIMI_K25 = Preset(
    {
        "architectures": ["KimiK25ForConditionalGeneration"],
        "model_type": "kimi_k25",
        "tie_word_embeddings": False,
        "text_config": config_of("DeepseekV3", "kimi_k2", **LATENT)
        | {"hidden_size": 64, "moe_intermediate_size": 32, "n_group": 1, "topk_group": 1, "rms_norm_eps": 1e-5}
        | {"routed_scaling_factor": 2.827, "rope_theta": 5e4}
        | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
        "vision_config": {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8, "intermediate_size": 8},
    },
    CompressedTensors("pack-quantized", group_size=32),
    float_modules=(
        *Preset.float_modules,
        *("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"),
        *(f"{module}.{part}_proj" for module in ("mlp", "shared_experts") for part in ("gate", "up", "down")),
    ),
    prefix=("", "language_model."),
)

# The queries grow every 24 positions.
MISTRAL3 = Preset(
    {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "dtype": "bfloat16",
        "tie_word_embeddings": False,
        "text_config": {"model_type": "ministral3", "vocab_size": 203, "max_position_embeddings": 1024}
        | FOUR_HEADS
        | {"num_hidden_layers": 2, "head_dim": 18}
        | {
            "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "llama_4_scaling_beta": 0.3}
            | {"original_max_position_embeddings": 24, "mscale": 1.0, "mscale_all_dim": 1.0}
        },
        "vision_config": {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        | {"num_attention_heads": 2, "head_dim": 4, "image_size": 4, "patch_size": 2},
    },
    prefix=("", "language_model."),
    other_tensors={"vision_tower.patch_conv.weight": (8, 3, 2, 2)},
)

GPT_OSS_KEYS = (
    FOUR_HEADS
    | {"head_dim": 12, "sliding_window": 23, "num_local_experts": 5, "num_experts_per_tok": 3, "rope_theta": 150000}
    | {"rope_scaling": {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 128, "truncate": False}}
    | {"swiglu_limit": 1.25}  # low enough to clamp a fifth of the values
)
GPT_OSS_TENSORS = {"sinks": (1.5, 1.5), "_proj_bias": (0.0, 0.3), "router.bias": (0.0, 0.5)}


def minimax_m3(flags: list[int], sparse_attention: dict[str, int], **text_keys: Any) -> Preset:
    """With the publisher's keys. `flags` marks the layers that have an indexer and experts."""
    text_keys |= {"num_hidden_layers": len(flags), "moe_layer_freq": flags, "hidden_act": "swigluoai"}
    text_keys |= {"sparse_attention_config": {"sparse_attention_freq": flags} | sparse_attention}
    return Preset(
        {"architectures": ["MiniMaxM3SparseForConditionalGeneration"], "model_type": "minimax_m3_vl"}
        | {"torch_dtype": "bfloat16", "projector_hidden_size": 8}
        | {"text_config": {"bos_token_id": 201, "eos_token_id": 202, "partial_rotary_factor": 0.5} | text_keys}
        | {
            "vision_config": {"hidden_size": 12, "intermediate_size": 8}
            | {"num_hidden_layers": 1, "num_attention_heads": 1}
        },
        prefix=("", "language_model."),
        other_tensors={"vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.weight": (12, 12)},
        distributions={"norm.weight": (0.0, 0.2)},
        float32_tensors=("e_score_correction_bias", "block_sparse_moe.gate.weight"),
        **LONG,
    )


def glm5_next(layer_types: list[str], **text_keys: Any) -> Preset:
    """With the publisher's keys. The first layer has an MLP, and the others experts."""
    layers = len(layer_types)
    text_keys |= {"num_hidden_layers": layers, "layer_types": layer_types, "index_kpool": 4, "pad_token_id": 201}
    text_keys |= {"mlp_layer_types": ["dense"] + ["sparse"] * (layers - 1), "eos_token_id": 202, "dtype": "bfloat16"}
    return Preset(
        {"architectures": ["Glm5NextForConditionalGeneration"], "model_type": "glm5_next", "text_config": text_keys}
        | {
            "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2}
            | {"out_hidden_size": 8, "projection_intermediate_size": 8}
        },
        prefix=("model.", "model.language_model."),
        other_tensors={"model.visual.post_layernorm.weight": (8,)},
        # Some channels forget at once and some in a hundred tokens.
        distributions={"A_log": (0.0, 0.3), "dt_bias": (-3.5, 2.0), "conv1d.weight": (0.0, 0.5)}
        | {"_base": (0.0, 1.0), "_ape": (0.0, 1.0)},
        float32_tensors=("A_log", "dt_bias", "e_score_correction_bias", "_base", "_scale"),
        **LONG,
    )


# A token sees five blocks of three keys, of which two are local. The limit clamps a fifth of the values.
MINIMAX_M3 = minimax_m3(
    [0, 1, 1],
    {"sparse_num_index_heads": 2, "sparse_index_dim": 10, "sparse_block_size": 3}
    | {"sparse_topk_blocks": 5, "sparse_local_block": 2},
    **(FOUR_HEADS | {"hidden_size": 44, "intermediate_size": 18, "head_dim": 12}),
    **{"vocab_size": 203, "max_position_embeddings": 1024, "rope_theta": 3000},
    **{"dense_intermediate_size": 50, "shared_intermediate_size": 26, "num_local_experts": 5, "num_experts_per_tok": 2},
    **{"swiglu_limit": 1.25, "swiglu_alpha": 2.5, "routed_scaling_factor": 1.5},
)

KDA, SPARSE_LATENT = "linear_attention", "deepseek_sparse_attention"
GLM5_NEXT = glm5_next(
    [KDA, SPARSE_LATENT, KDA],
    **(FOUR_HEADS | {"hidden_size": 36, "intermediate_size": 34, "num_key_value_heads": 4}),
    **{"vocab_size": 203, "max_position_embeddings": 1024, "num_nextn_predict_layers": 1, "swiglu_limit": 1.25},
    **{"q_lora_rank": 20, "kv_lora_rank": 18, "qk_nope_head_dim": 12, "v_head_dim": 10},
    **{"index_n_heads": 17, "index_head_dim": 10, "index_topk": 20},
    **{"n_routed_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 14},
    linear_attn_config={"num_heads": 2, "head_dim": 34, "short_conv_kernel_size": 3, "gate_lower_bound": -4.0},
)

# The table's last shard is shorter than the others, and each head's rows straddle two shards.
QWEN4_EXP = replace(
    QWEN3_5,
    config={"architectures": ["Qwen4ExpForConditionalGeneration"], "model_type": "qwen4_exp"}
    | {"vision_config": QWEN3_5.config["vision_config"]}
    | {
        "text_config": QWEN3_5.config["text_config"]
        | QWEN3_5_EXPERTS
        | {"model_type": "qwen4_exp_text", "shared_expert_intermediate_size": 18, "output_gate_type": "sigmoid"}
        | {"num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
        | {"hidden_size": 30, "linear_value_head_dim": 10, "hc_count": 3, "hc_lowrank": 7, "indexer_kv_heads": 1}
        | {"indexer_n_heads": 17, "indexer_head_dim": 10, "indexer_budget": 20, "indexer_compress_ratio": 4}
        | {"ple_layer_ids": [1, 3], "ple_embed_dim": 20, "heads_per_ngram": 2, "ple_conv_kernel_size": 3}
        | {"ngram_vocab_size_base": 50, "make_ngram_vocab_size_divisible_by": 16, "split_ngram_parts": 7}
    },
    distributions=QWEN3_5.distributions
    | dict.fromkeys(("norm_key.weight", "norm_query.weight", "norm_conv.weight"), (0.0, 0.2))
    | {"input_mix_weight_down.weight": (0.0, 0.4), "block_inject_weight.weight": (0.0, 0.3)},
    stacked_experts={"model.": False},
)

DEEPSEEK_V4_KEYS = (
    {"num_attention_heads": 4, "head_dim": 22, "qk_rope_head_dim": 6, "q_lora_rank": 20, "sliding_window": 13}
    | {"o_groups": 2, "o_lora_rank": 10, "index_n_heads": 17, "index_head_dim": 10, "index_topk": 5, "hc_mult": 3}
    | {"n_routed_experts": 5, "num_experts_per_tok": 2, "swiglu_limit": 1.25, "rope_scaling": YARN}
)
DEEPSEEK_V4: dict[str, Any] = {
    "float_modules": ("embed", "head", ".gate", "weights_proj", "compressor.wkv", "wgate", "ape", "_fn", "tid2eid"),
    "float32_tensors": ("attn_sink", "ape", "gate.bias", "_fn", "_base", "_scale"),
    "distributions": {"attn_sink": (1.0, 1.0), "ape": (0.0, 1.0), "_base": (0.0, 1.0), "head.weight": (0.0, 0.5)}
    | {"embed.weight": (0.0, 0.5)},
}


def deepseek_v4_config(**keys: Any) -> dict[str, Any]:
    config = config_of("DeepseekV4", "deepseek_v4", num_hidden_layers=len(keys["compress_ratios"]), **keys)
    del config["intermediate_size"]  # to transformers, another name for the experts' width
    return config


GPT2 = Preset(
    {"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2", "activation_function": "gelu_new"}
    | {"vocab_size": 203, "bos_token_id": 202, "eos_token_id": 202, "n_positions": 390, "n_ctx": 390}
    | {"n_embd": 40, "n_inner": 100, "n_head": 4, "n_layer": 2, "layer_norm_epsilon": 1e-5},
    prefix=("transformer.", ""),
    # Conv1D stores a matrix as (inputs, outputs). As in Gemma, the last norm keeps the tied head from repeating.
    distributions={"wte.weight": (0.0, 0.5), "wpe.weight": (0.0, 0.3), "ln_f.weight": (0.0, 1.0)}
    | {"c_attn.weight": (0.0, 0.2), "c_fc.weight": (0.0, 0.2), "c_proj.weight": (0.0, 0.12)},
    **LONG,
)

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
    "mistral_window": Preset(config_of("Mistral", "mistral", **FOUR_HEADS, head_dim=18, sliding_window=21), **LONG),
    # One window is shorter than a KV block of 16 tokens, and the other is exactly two blocks.
    "qwen2_window": Preset(
        config_of("Qwen2", "qwen2", **FOUR_HEADS, num_hidden_layers=3)
        | {"use_sliding_window": True, "sliding_window": 13, "max_window_layers": 1},
        **LONG,
    ),
    "qwen3_window": Preset(
        config_of("Qwen3", "qwen3", hidden_size=52, intermediate_size=70, head_dim=22, num_hidden_layers=3)
        | {"use_sliding_window": True, "sliding_window": 32, "max_window_layers": 2},
        **LONG,
    ),
    "gemma3": GEMMA3,
    "gemma3_nested": GEMMA3_NESTED,
    "gemma4": GEMMA4,
    "gemma4_moe": GEMMA4_MOE,
    "qwen3_5": QWEN3_5,
    "qwen3_5_moe": QWEN3_5_MOE,
    "qwen3_next_fp8": QWEN3_NEXT,
    "qwen3_vl": QWEN3_VL,
    "qwen3_vl_moe": QWEN3_VL_MOE,
    "kimi_k25": KIMI_K25,
    "glm4_moe_lite": Preset(
        config_of("Glm4MoeLite", "glm4_moe_lite", **LATENT) | {"n_group": 1, "topk_group": 1, "v_head_dim": 18}
    ),
    "mixtral": Preset(
        config_of("Mixtral", "mixtral", **FOUR_HEADS, num_local_experts=5) | {"intermediate_size": 26},
    ),
    "mistral3": MISTRAL3,
    "minimax_m3": MINIMAX_M3,
    "glm5_next": GLM5_NEXT,
    "qwen4_exp": QWEN4_EXP,
    "gpt2": GPT2,
    # The long prompts fill two pools of 128.
    "deepseek_v4": Preset(
        deepseek_v4_config(**DEEPSEEK_V4_KEYS, compress_ratios=[0, 4, 128, 4], num_hash_layers=1)
        | {"hidden_size": 30, "moe_intermediate_size": 14},
        prompt_lengths=(2, 37, 245),
        **DEEPSEEK_V4,
    ),
    "deepseek_v4_fp4": Preset(
        deepseek_v4_config(**DEEPSEEK_V4_KEYS, compress_ratios=[128, 4], num_hash_layers=2)
        | {"hidden_size": 64, "moe_intermediate_size": 64, "expert_dtype": "fp4", "num_nextn_predict_layers": 0},
        Fp8WithFp4Experts((16, 32)),
        prompt_lengths=(2, 37, 245),
        **DEEPSEEK_V4,
    ),
    # The hidden size is twice the experts' width, so the shape of gate_up_proj does not show that it is transposed.
    "gpt_oss": Preset(
        config_of("GptOss", "gpt_oss", **GPT_OSS_KEYS)
        | {"hidden_size": 42, "intermediate_size": 21, "num_hidden_layers": 3, "swiglu_alpha": 2.5},
        distributions=GPT_OSS_TENSORS,
        **LONG,
    ),
    "gpt_oss_mxfp4": Preset(
        config_of("GptOss", "gpt_oss", **GPT_OSS_KEYS) | {"hidden_size": 64, "intermediate_size": 96},
        Mxfp4(),
        distributions=GPT_OSS_TENSORS,
        **LONG,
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

# One layer of each kind at the dimensions of Qwen3.5-27B, where three value heads share each key head. The MLP is cut.
QWEN3_5_REAL_LAYERS = Preset(
    config_of("Qwen3_5", "qwen3_5_text", vocab_size=1024, hidden_size=5120, intermediate_size=256)
    | {"num_attention_heads": 24, "num_key_value_heads": 4, "linear_num_value_heads": 48, "full_attention_interval": 2}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}},
    distributions=QWEN3_5.distributions,
    prompt_lengths=(300,),
    new_tokens=4,
)

# One layer of each kind at the dimensions of Qwen3.5-35B-A3B, which are transformers' defaults, with fewer experts.
QWEN3_5_MOE_REAL_LAYERS = Preset(
    {"architectures": ["Qwen3_5MoeForCausalLM"], "model_type": "qwen3_5_moe_text", "dtype": "bfloat16"}
    | {"vocab_size": 1024, "num_hidden_layers": 2, "full_attention_interval": 2, "num_experts": 12}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}},
    distributions=QWEN3_5.distributions,
    stacked_experts={"": False},
    prompt_lengths=(300,),
    new_tokens=4,
    least_selection_gap=1e-5,
)

# A window layer and a full one of Gemma 3 4B, whose heads and rope bases are transformers' defaults. The MLP is cut.
GEMMA3_REAL_LAYERS = Preset(
    config_of("Gemma3", "gemma3_text", vocab_size=1024, hidden_size=2560, intermediate_size=1024)
    | {"num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072}
    | {"sliding_window": 1024, "sliding_window_pattern": 2, "rope_scaling": LINEAR_ROPE},
    distributions=GEMMA3_NORMS,
    prompt_lengths=(1100,),
    new_tokens=4,
)

# One layer of Mistral 7B v0.1. The MLP is cut.
MISTRAL_REAL_LAYER = Preset(
    config_of("Mistral", "mistral", vocab_size=1024, hidden_size=4096, intermediate_size=256, num_hidden_layers=1)
    | {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 32768, "sliding_window": 4096},
    prompt_lengths=(4300,),
    new_tokens=4,
)

# A window layer and a full one, with transformers' defaults for the heads, the window and the rope. 250 MB.
GPT_OSS_REAL_LAYERS = Preset(
    config_of("GptOss", "gpt_oss", hidden_size=2880, intermediate_size=2880, max_position_embeddings=131072)
    | {"num_attention_heads": 64, "num_key_value_heads": 8, "num_local_experts": 5, "vocab_size": 1024},
    Mxfp4(),
    distributions=GPT_OSS_TENSORS,
    prompt_lengths=(300,),
    new_tokens=4,
)

# The head widths and the ropes are transformers' defaults. Each prompt is longer than the window.
GEMMA4_REAL_KEYS = config_of("Gemma4", "gemma4_text", vocab_size=1024, max_position_embeddings=131072)
GEMMA4_REAL_NORMS = GEMMA4_NORMS | {"q_norm.weight": (0.15, 0.03), "router.scale": (50.0, 10.0)}
GEMMA4_E2B_LAYERS = Preset(
    GEMMA4_REAL_KEYS
    | {"hidden_size": 1536, "intermediate_size": 6144, "num_attention_heads": 8, "use_double_wide_mlp": True}
    | {"num_hidden_layers": 4, "layer_types": [WINDOW, FULL, WINDOW, FULL], "num_kv_shared_layers": 2}
    | {"sliding_window": 512, "vocab_size_per_layer_input": 1024, "final_logit_softcapping": 30.0},
    distributions=GEMMA4_REAL_NORMS,
    prompt_lengths=(560,),
    new_tokens=4,
)
# It has 12 of the 128 experts.
GEMMA4_26B_LAYERS = Preset(
    GEMMA4_REAL_KEYS
    | {"hidden_size": 2816, "intermediate_size": 2112, "num_attention_heads": 16, "num_key_value_heads": 8}
    | {"num_hidden_layers": 2, "layer_types": [WINDOW, FULL], "sliding_window": 1024, "hidden_size_per_layer_input": 0}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "final_logit_softcapping": 30.0}
    | {"enable_moe_block": True, "num_experts": 12, "top_k_experts": 8, "moe_intermediate_size": 704},
    distributions=GEMMA4_REAL_NORMS,
    prompt_lengths=(1070,),
    new_tokens=4,
    least_selection_gap=1e-6,
)

# Every width is transformers' default. It has 5 of the 128 experts, and its prompt ends in the 19th block. 1.6 GB.
MINIMAX_M3_LAYERS = replace(
    minimax_m3([0, 1], {}, vocab_size=1024, num_local_experts=5),
    prompt_lengths=(2320,),
    new_tokens=4,
    least_selection_gap=2e-6,
)

PRESETS = SMALL_PRESETS | {"deepseek_v32_real_layer": REAL_LAYER, "gpt_oss_real_layers": GPT_OSS_REAL_LAYERS}
# A layer of each kind, with transformers' defaults for attention, which are V4-Flash's. The prompt has more pools than
# the indexer keeps.
PRESETS["deepseek_v4_real_layers"] = Preset(
    deepseek_v4_config(compress_ratios=[0, 4, 128], num_hash_layers=1, hidden_size=4096, num_attention_heads=64)
    | {"moe_intermediate_size": 256, "n_routed_experts": 8, "vocab_size": 1024, "expert_dtype": "fp4"}
    | {"rope_scaling": YARN | {"factor": 16.0, "original_max_position_embeddings": 65536}}
    | {"max_position_embeddings": 1048576, "num_nextn_predict_layers": 0},
    Fp8WithFp4Experts((128, 128)),
    prompt_lengths=(2100,),
    new_tokens=4,
    least_selection_gap=5e-6,
    **DEEPSEEK_V4 | {"distributions": DEEPSEEK_V4["distributions"] | {"head.weight": (0.0, 0.05)}},
)
PRESETS |= {"gemma4_e2b_layers": GEMMA4_E2B_LAYERS, "gemma4_26b_layers": GEMMA4_26B_LAYERS}
PRESETS |= {"minimax_m3_layers": MINIMAX_M3_LAYERS}
PRESETS |= {"qwen3_5_real_layers": QWEN3_5_REAL_LAYERS, "qwen3_5_moe_real_layers": QWEN3_5_MOE_REAL_LAYERS}
PRESETS |= {"gemma3_real_layers": GEMMA3_REAL_LAYERS, "mistral_real_layer": MISTRAL_REAL_LAYER}

# A layer of each kind, with transformers' defaults for the widths, which are GLM-5.3-Flash's, but narrower MLPs.
PRESETS["glm5_next_layers"] = replace(
    glm5_next(
        [KDA, SPARSE_LATENT],
        **{"vocab_size": 1024, "intermediate_size": 256, "moe_intermediate_size": 128, "n_routed_experts": 10},
        num_nextn_predict_layers=0,
    ),
    prompt_lengths=(2110,),
    new_tokens=4,
    least_selection_gap=1e-6,
)

# A layer of each kind at the dimensions of Qwen3.8-Flash-Next, with fewer experts and a shorter n-gram table.
QWEN4_LAYER_KEYS = (
    {"dtype": "bfloat16", "vocab_size": 1024, "eos_token_id": 202, "mtp_num_hidden_layers": 0}
    | {"num_hidden_layers": 2, "full_attention_interval": 2, "output_gate_type": "sigmoid"}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}}
)
PRESETS["qwen4_layers"] = Preset(
    {"architectures": ["Qwen4MoeForCausalLM"], "model_type": "qwen4_moe_text"}
    | QWEN4_LAYER_KEYS
    | {"hidden_size": 2560, "num_attention_heads": 24, "linear_num_value_heads": 48, "indexer_head_dim": 128}
    | {"indexer_n_heads": 20}  # with the published 4, one block in 16 scores zero, and torch breaks such ties at will
    | {"num_experts": 12, "moe_intermediate_size": 640, "shared_expert_intermediate_size": 640}
    | {"ple_layer_ids": [1], "ngram_vocab_size_base": 2000, "split_ngram_parts": 128},
    prefix=("model.", "model."),
    distributions=QWEN4_EXP.distributions
    | {"input_mix_weight_down.weight": (0.0, 0.04), "block_inject_weight.weight": (0.0, 0.03)},
    prompt_lengths=(2110,),
    new_tokens=4,
    least_selection_gap=1e-6,
)
# The variant without experts and n-grams, with transformers' defaults for its heads.
PRESETS["qwen4_dense_layers"] = Preset(
    {"architectures": ["Qwen4ForCausalLM"], "model_type": "qwen4_text"}
    | QWEN4_LAYER_KEYS
    | {"hidden_size": 96, "intermediate_size": 100, "indexer_budget": 32},
    distributions=QWEN3_5.distributions,
    prompt_lengths=(90,),
    new_tokens=4,
)
