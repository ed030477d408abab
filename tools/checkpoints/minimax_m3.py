"""MiniMax-M3's tensor names, which transformers changes while loading."""

import re
from collections.abc import Iterator

Shape = tuple[int, ...]

# From transformers' names to the publisher's, in this order.
RENAMINGS = {
    r"\.indexer\.": ".index_",
    r"\.mlp\.gate\.e_score": ".block_sparse_moe.e_score",
    r"\.mlp\.(?=experts|shared_experts|gate\.)": ".block_sparse_moe.",
    r"(?<=\d)\.gate_proj": ".w1",
    r"(?<=\d)\.up_proj": ".w3",
    r"(?<=\d)\.down_proj": ".w2",
}


def as_published(shapes: dict[str, Shape]) -> Iterator[tuple[str, Shape]]:
    """Takes the language model's tensors, with the routed experts already separate."""
    for key, shape in shapes.items():
        name = key
        for pattern, replacement in RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        if "gate_up_proj" in name:
            for half in ("gate_proj", "up_proj"):
                yield name.replace("gate_up_proj", half), (shape[0] // 2, shape[1])
        else:
            yield name, shape
