"""Qwen4's n-gram tables, which are published in shards, and its MTP layer, which transformers builds apart."""

from collections.abc import Iterator
from typing import Any

Shape = tuple[int, ...]

MODEL_TYPES = ("qwen4_exp_text", "qwen4_moe_text", "qwen4_text")


def sharded(config: Any, shapes: dict[str, Shape]) -> Iterator[tuple[str, Shape]]:
    for name, shape in shapes.items():
        if not name.endswith("ngram_embedding.weight"):
            yield name, shape
            continue
        rows, columns = shape
        size = -(-rows // config.split_ngram_parts)
        for first in range(0, rows, size):
            yield name.replace(".weight", f".shard_{first // size}.weight"), (min(size, rows - first), columns)


def mtp_shapes(config: Any, shapes: dict[str, Shape]) -> Iterator[tuple[str, Shape]]:
    layer = f"model.layers.{config.layer_types.index('indexed_attention')}."
    for name, shape in shapes.items():
        if name.startswith(layer):
            yield "mtp.layers.0." + name.removeprefix(layer), shape
        elif name.startswith("model.hyper_connection_mixer."):
            yield "mtp." + name.removeprefix("model."), shape
    for part, streams in (("embedding", 1), ("hidden", config.hc_count)):
        yield f"mtp.fc_{part}.weight", (config.hidden_size, config.hidden_size)
        yield f"mtp.pre_fc_norm_{part}.weight", (streams * config.hidden_size,)


def as_published(config: Any, shapes: dict[str, Shape]) -> dict[str, Shape]:
    return dict(sharded(config, shapes)) | dict(mtp_shapes(config, shapes) if config.mtp_num_hidden_layers else ())


def hash_constants(config: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """The integer tensors that transformers derives from the config, by their names after the model's `prefix`."""
    from transformers.models.qwen4_exp.modeling_qwen4_exp import Qwen4ExpTextNGramEmbedding

    for index, layer_id in enumerate(getattr(config, "ple_layer_ids", [])):
        embedding = Qwen4ExpTextNGramEmbedding(config, config.ple_embed_dim, layer_id - 1, index)
        for name, values in embedding.named_buffers():
            yield f"{prefix}layers.{layer_id - 1}.ple.ple_embedding.{name}", values
