#!/usr/bin/env python3
"""Writes seeded random checkpoints in their publishers' layouts, each with its expected.json."""

import argparse
import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import reference
import torch
import transformers
from checkpoints.presets import PRESETS, SMALL_PRESETS, Preset
from checkpoints.quantize import ModelSlim
from safetensors.torch import save_file
from torch import Tensor

LEAST_GREEDY_LEAD = 0.02
PROMPT_ATTEMPTS = 200


class SelectionGaps(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Watches every top-k, the routers' and the indexers', for the gap between the last chosen and the next."""

    least = math.inf

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, Tensor.topk) and (k := result.values.shape[-1]) < args[0].shape[-1]:
            ranked = args[0].sort(descending=True).values
            gaps = (ranked[..., k - 1] - ranked[..., k]) / ranked.nan_to_num(neginf=0).abs().amax(-1)
            self.least = min(self.least, gaps.nan_to_num(nan=math.inf).min().item())
        return result


def published_shapes(preset: Preset) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The tensors of transformers' model, with its fused experts split again as publishers store them."""
    config = reference.transformers_config(preset.config)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config)
    omitted = ["lm_head"] if config.tie_word_embeddings else []
    if not preset.shared_layers_keep_indexers:
        omitted += [f"model.layers.{layer}.self_attn.indexer." for layer in reference.shared_layers(config)]
    minimax = config.model_type == "minimax_m2"
    gate, up, down = ("w1", "w3", "w2") if minimax else ("gate_proj", "up_proj", "down_proj")
    for key, tensor in model.state_dict().items():
        name = key.replace(".mlp.", ".block_sparse_moe.") if minimax else key
        if tensor.dim() == 3:
            experts, _, fused = name.rpartition(".")
            parts = (gate, up) if fused == "gate_up_proj" else (down,)
            for expert in range(len(tensor)):
                for part in parts:
                    yield f"{experts}.{expert}.{part}.weight", (tensor.shape[1] // len(parts), tensor.shape[2])
        elif not name.startswith(tuple(omitted)):
            yield name, tuple(tensor.shape)


def random_tensor(name: str, shape: tuple[int, ...]) -> Tensor:
    """Scaled so that every tensor moves the logprobs, and these spread over several nats."""
    noise = torch.randn(shape)
    if len(shape) == 1:
        return 0.1 * noise if name.endswith("bias") else 1 + 0.2 * noise
    gain = 3 if name.startswith(("lm_head", "model.embed_tokens")) else 1
    return noise.mul_(gain / math.sqrt(shape[1]))


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def write_checkpoint(preset: Preset, folder: Path) -> None:
    layout = preset.layout
    dtype = getattr(torch, preset.config["dtype"])
    floats = {name: random_tensor(name, shape).to(dtype) for name, shape in published_shapes(preset)}
    tensors = {}
    schemes = dict.fromkeys(floats, "FLOAT")
    for name, tensor in floats.items():
        module = name.removesuffix(".weight")
        if layout is None or tensor.dim() == 1 or module.endswith(preset.float_modules):
            tensors[name] = tensor
            continue
        for part, stored in layout.store(module, tensor.float(), floats.get(f"{module}.bias")).items():
            tensors[f"{module}.{part}"] = stored.contiguous()
            if isinstance(layout, ModelSlim):
                schemes[f"{module}.{part}"] = layout.scheme(module)

    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(layout, ModelSlim):
        write_json(folder / "config.json", preset.config)
        write_json(folder / "quant_model_description.json", {"model_quant_type": "W8A8", **schemes})
        save_file(tensors, folder / "quant_model_weights.safetensors")
    else:
        write_json(folder / "config.json", preset.config | ({"quantization_config": layout.config()} if layout else {}))
        save_file(tensors, folder / "model.safetensors")


def case_without_near_ties(model: Any, preset: Preset, length: int) -> dict[str, Any]:
    case: dict[str, Any]
    for _ in range(PROMPT_ATTEMPTS):
        prompt = torch.randint(model.config.vocab_size, (length,)).tolist()
        with SelectionGaps() as gaps:
            case, lead = reference.run_prompt(model, prompt, preset.new_tokens)
        if lead >= LEAST_GREEDY_LEAD and gaps.least >= preset.least_selection_gap:
            return case
    raise RuntimeError(f"each of {PROMPT_ATTEMPTS} prompts of {length} tokens met a near-tie")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parent", type=Path, help="gets one folder for each preset")
    parser.add_argument("--preset", action="append", choices=PRESETS, help="by default, all the small ones")
    args = parser.parse_args()
    for name in args.preset or SMALL_PRESETS:
        preset, folder = PRESETS[name], args.parent / name
        torch.manual_seed(zlib.crc32(name.encode()))
        write_checkpoint(preset, folder)
        model = reference.load_model(folder)
        reference.write_expected(folder, [case_without_near_ties(model, preset, n) for n in preset.prompt_lengths])
        print(folder)


if __name__ == "__main__":
    main()
