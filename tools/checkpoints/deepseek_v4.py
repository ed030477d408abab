"""DeepSeek-V4's own tensor names, which transformers changes as it loads them, and its MTP layer."""

from collections.abc import Iterator
from typing import Any

Shape = tuple[int, ...]

# Each of transformers' spellings and DeepSeek's, to be replaced in this order.
SPELLINGS = {
    "model.": "",
    "embed_tokens": "embed",
    "lm_head": "head",
    "hc_head.hc_": "hc_head_",
    "attn_hc.": "hc_attn_",
    "ffn_hc.": "hc_ffn_",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn": "attn",
    "mlp": "ffn",
    "compressor.indexer.scorer.": "indexer.",
    "compressor.indexer.q_b_proj": "indexer.wq_b",
    "compressor.indexer.": "indexer.compressor.",
    "compressor.kv_norm": "compressor.norm",
    "compressor.gate_proj": "compressor.wgate",
    "position_bias": "ape",
    "sinks": "attn_sink",
    "q_a_norm": "q_norm",
    "e_score_correction_bias": "bias",
    **{"q_a_proj": "wq_a", "q_b_proj": "wq_b", "kv_proj": "wkv", "o_a_proj": "wo_a", "o_b_proj": "wo_b"},
    **{"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"},
}


def published_name(name: str) -> str:
    for theirs, published in SPELLINGS.items():
        name = name.replace(theirs, published)
    return name


def mtp_shapes(config: Any, shapes: dict[str, Shape]) -> Iterator[tuple[str, Shape]]:
    """One more layer like the last, which must route by scores, but without pools. It collapses its own streams."""
    source = f"layers.{config.num_hidden_layers - 1}."
    for name, shape in shapes.items():
        if name.startswith((source, "hc_head_", "norm.")) and ".compressor." not in name and ".indexer." not in name:
            yield "mtp.0." + name.removeprefix(source), shape
    for part in "eh":
        yield f"mtp.0.{part}norm.weight", (config.hidden_size,)
        yield f"mtp.0.{part}_proj.weight", (config.hidden_size, config.hidden_size)


def as_published(config: Any, shapes: dict[str, Shape]) -> dict[str, Shape]:
    published = {published_name(name): shape for name, shape in shapes.items()}
    return published | dict(mtp_shapes(config, published) if config.num_nextn_predict_layers else ())
