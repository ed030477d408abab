"""GLM-5.3-Flash's tensor names, which transformers changes while loading, and its MTP layer, which it lacks."""

import re
from collections.abc import Iterator
from typing import Any

Shape = tuple[int, ...]


def renamed(shapes: dict[str, Shape]) -> Iterator[tuple[str, Shape]]:
    for key, shape in shapes.items():
        name = re.sub(r"(attn|ffn)_hc\.", r"hc_\1_", key).replace("forget_gate.", "")
        if "conv1d" in name:
            for part in "qkv":
                yield name.replace("conv1d", f"{part}_conv1d"), (shape[0] // 3, *shape[1:])
        else:
            yield name, shape


def mtp_shapes(config: Any, shapes: dict[str, Shape]) -> Iterator[tuple[str, Shape]]:
    """One more attention layer, without hyper-connections. The first such layer must have experts."""
    source = f"model.layers.{config.layer_types.index('indexed_attention')}."
    layer = f"model.layers.{config.num_hidden_layers}."
    for name, shape in shapes.items():
        if name.startswith(source) and ".hc_" not in name:
            yield layer + name.removeprefix(source), shape
    yield layer + "eh_proj.weight", (config.hidden_size, 2 * config.hidden_size)
    for norm in ("enorm", "hnorm", "shared_head.norm"):
        yield f"{layer}{norm}.weight", (config.hidden_size,)


def as_published(config: Any, shapes: dict[str, Shape]) -> dict[str, Shape]:
    published = dict(renamed(shapes))
    return published | dict(mtp_shapes(config, published) if config.num_nextn_predict_layers else ())
