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
import reference_drafts
import torch
import transformers
from checkpoints import deepseek_v4, glm5_next, minimax_m3, qwen4
from checkpoints.presets import PRESETS, SMALL_PRESETS, Preset
from checkpoints.quantize import ModelSlim, Mxfp4
from safetensors.torch import save_file
from torch import Tensor

LEAST_GREEDY_LEAD = 0.02
PROMPT_ATTEMPTS = 200

Shape = tuple[int, ...]


class SelectionGaps(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Watches every top-k, the routers' and the indexers', for the gap between the last chosen and the next."""

    least = math.inf

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, Tensor.topk) and (k := result.values.shape[-1]) < args[0].shape[-1]:
            ranked = args[0].sort(descending=True).values
            gaps = (ranked[..., k - 1] - ranked[..., k]) / ranked.nan_to_num(posinf=0, neginf=0).abs().amax(-1)
            self.least = min(self.least, gaps.nan_to_num(nan=math.inf).min().item())
        return result


def model_with_head(config: Any) -> Any:
    if config.model_type != "glm5_next_text":  # which transformers gives a head only beside its vision tower
        return transformers.AutoModelForCausalLM.from_config(config)
    head = torch.nn.Linear(config.hidden_size, config.vocab_size, bias=False)
    return torch.nn.ModuleDict({"model": transformers.Glm5NextTextModel(config), "lm_head": head})


def text_model_shapes(preset: Preset, config: Any) -> Iterator[tuple[str, Shape]]:
    """The tensors of transformers' model, with its fused experts split again as publishers store them."""
    with torch.device("meta"):
        model = model_with_head(config)
    omitted = ["lm_head"] if config.tie_word_embeddings else []
    if not preset.shared_layers_keep_indexers:
        omitted += [f"model.layers.{layer}.self_attn.indexer." for layer in reference.shared_layers(config)]
    numbered = config.model_type in ("minimax_m2", "mixtral")
    gate, up, down = ("w1", "w3", "w2") if numbered else ("gate_proj", "up_proj", "down_proj")
    for key, tensor in model.state_dict().items():
        name = key.replace(".mlp.", ".block_sparse_moe.") if numbered else key
        if tensor.dim() == 3 and ".experts." in name and config.model_type not in ("gpt_oss", "gemma4_text"):
            experts, _, fused = name.rpartition(".")
            parts = (gate, up) if fused == "gate_up_proj" else (down,)
            for expert in range(len(tensor)):
                for part in parts:
                    yield f"{experts}.{expert}.{part}.weight", (tensor.shape[1] // len(parts), tensor.shape[2])
        elif not name.startswith(tuple(omitted)):
            yield name, tuple(tensor.shape)


def qwen_mtp_shapes(config: Any, shapes: dict[str, Shape]) -> Iterator[tuple[str, Shape]]:
    """Qwen3.5's drafter, which transformers does not build: one full-attention layer behind a projection."""
    layer = f"model.layers.{config.layer_types.index('full_attention')}."
    for name, shape in shapes.items():
        source = "model.layers.0." if ".mlp." in name else layer
        if name.startswith(source):
            yield "mtp.layers.0." + name.removeprefix(source), shape
    yield "mtp.fc.weight", (config.hidden_size, 2 * config.hidden_size)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        yield f"mtp.{norm}.weight", (config.hidden_size,)


def published_shapes(preset: Preset) -> dict[str, Shape]:
    config = reference.transformers_config(preset.config).get_text_config()
    if preset.tensors_of:
        config = reference.transformers_config(preset.config["text_config"] | {"model_type": preset.tensors_of})
    shapes = dict(text_model_shapes(preset, config))
    if config.model_type == "glm5_next_text":
        shapes = glm5_next.as_published(config, shapes)
    elif config.model_type in qwen4.MODEL_TYPES:
        shapes = qwen4.as_published(config, shapes)
    elif config.model_type == "deepseek_v4":
        shapes = deepseek_v4.as_published(config, shapes)
    elif reference_drafts.has_mtp(config):
        shapes |= dict(qwen_mtp_shapes(config, shapes))
    if config.model_type == "minimax_m3_vl_text":
        shapes = dict(minimax_m3.as_published(shapes))
    old, new = preset.prefix
    renamed = {new + name.removeprefix(old) if name.startswith(old) else name: shape for name, shape in shapes.items()}
    return renamed | preset.other_tensors


def stored_dtype(preset: Preset, name: str) -> Any:
    keys = preset.config | preset.config.get("text_config", {})
    dtype = keys.get("dtype", keys.get("torch_dtype", "float32"))
    if name.endswith("tid2eid"):
        return torch.int64
    return torch.float32 if name.endswith(preset.float32_tensors) else getattr(torch, dtype)


def random_tensor(preset: Preset, name: str, shape: Shape) -> Tensor:
    """Scaled so that every tensor moves the logprobs, and these spread over several nats."""
    if name.endswith("tid2eid"):  # now and then, a token gets the same expert twice
        return torch.randint(preset.config["n_routed_experts"], shape)
    noise = torch.randn(shape)
    for ending, (mean, deviation) in preset.distributions.items():
        if name.endswith(ending):
            return mean + deviation * noise
    if len(shape) == 1:
        return 0.1 * noise if name.endswith("bias") else 1 + 0.2 * noise
    gain = 3 if name.endswith(("lm_head.weight", "embed_tokens.weight")) else 1
    return noise.mul_(gain / math.sqrt(shape[1]))


def stack_experts(tensors: dict[str, Tensor], pattern: str, transposed: bool) -> None:
    """Replaces the separate, unquantised experts of the modules whose names contain `pattern`."""
    first = ".0.down_proj.weight"
    for module in [
        name.removesuffix(first) for name in tensors if name.endswith("experts" + first) and pattern in name
    ]:
        count = sum(name.startswith(module + ".") for name in tensors) // 3
        for fused, parts in (("gate_up_proj", ("gate_proj", "up_proj")), ("down_proj", ("down_proj",))):
            stack = torch.stack(
                [torch.cat([tensors.pop(f"{module}.{i}.{part}.weight") for part in parts]) for i in range(count)]
            )
            tensors[f"{module}.{fused}"] = stack.mT.contiguous() if transposed else stack


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def write_checkpoint(preset: Preset, folder: Path) -> None:
    layout = preset.layout
    floats = {
        name: random_tensor(preset, name, shape).to(stored_dtype(preset, name))
        for name, shape in published_shapes(preset).items()
    }
    tensors: dict[str, Tensor] = {}
    schemes = dict.fromkeys(floats, "FLOAT")
    for name, tensor in floats.items():
        module = name.removesuffix(".weight")
        if isinstance(layout, Mxfp4):
            stack = layout.store(module, tensor.float(), None) if tensor.dim() == 3 else {"": tensor}
            tensors |= {name + ending: stored.contiguous() for ending, stored in stack.items()}
            continue
        if layout is None or tensor.dim() == 1 or module.endswith(preset.float_modules):
            tensors[name] = tensor
            continue
        for part, stored in layout.store(module, tensor.float(), floats.get(f"{module}.bias")).items():
            tensors[f"{module}.{part}"] = stored.contiguous()
            if isinstance(layout, ModelSlim):
                schemes[f"{module}.{part}"] = layout.scheme(module)

    tensors |= qwen4.hash_constants(reference.transformers_config(preset.config).get_text_config(), preset.prefix[1])
    for pattern, transposed in preset.stacked_experts.items():
        stack_experts(tensors, pattern, transposed)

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
        prompt = torch.randint(model.config.get_text_config().vocab_size, (length,)).tolist()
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
        if reference_drafts.has_mtp(model.config.get_text_config()):
            reference_drafts.add_drafts(folder, model)
        print(folder)


if __name__ == "__main__":
    main()
