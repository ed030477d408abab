#!/usr/bin/env python3
"""Computes a checkpoint's expected.json with transformers in float32.

Prompts come from --prompts, or else from the folder's own expected.json. Quantised weights are dequantised first.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from checkpoints.dequantize import read_dequantized
from torch import Tensor

PREFILL_CHUNK = 256  # bounds the attention scores' memory
TOLERANCE = 1e-4
# Text never reaches these, so a test checkpoint need not hold them.
VISION_MODULES = ("model.visual.", "model.vision_tower.", "model.multi_modal_projector.", "model.mm_projector.")


def transformers_config(stored: dict[str, Any]) -> Any:
    keys = json.loads(json.dumps(stored).replace('"deepseek_yarn"', '"yarn"'))
    keys.pop("quantization_config", None)
    for key in ("indexer_types", "index_topk_pattern", "index_topk_freq"):
        if not keys.get(key):
            keys.pop(key, None)
    hard_coded = keys["model_type"] == "glm_moe_dsa"
    if keys.get("indexer_rope_interleave") not in (None, hard_coded):
        raise ValueError("transformers ignores indexer_rope_interleave, and this checkpoint needs the other layout")
    return transformers.AutoConfig.for_model(**keys)


def shared_layers(config: Any) -> list[int]:
    """Layers that reuse an earlier selection, by the rule that transformers applies to GLM-5 alone."""
    if not hasattr(config, "index_topk"):
        return []
    keys = ("num_hidden_layers", "indexer_types", "index_topk_pattern", "index_topk_freq", "index_skip_topk_offset")
    glm = transformers.AutoConfig.for_model(
        "glm_moe_dsa", **{k: getattr(config, k) for k in keys if hasattr(config, k)}
    )
    return [layer for layer, kind in enumerate(glm.indexer_types) if kind == "shared"]


def share_indices(model: Any) -> None:
    """Gives each of DeepSeek-V3.2's shared layers the selection of the layer before it."""
    latest: dict[str, Tensor] = {}
    shared = shared_layers(model.config)
    for index, layer in enumerate(model.model.layers):
        indexer = layer.self_attn.indexer
        if index in shared:
            indexer.forward = lambda *args, **kwargs: latest["selection"]
        else:
            indexer.register_forward_hook(lambda module, args, output: latest.update(selection=output))


def load_model(folder: Path) -> Any:
    config = transformers_config(json.loads((folder / "config.json").read_bytes()))
    weights = {name: torch.from_numpy(array) for name, array in read_dequantized(folder).items()}
    model_class = getattr(transformers, config.architectures[0].replace("KimiK25", "Kimi_K25"))
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=dict(weights),
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    unused = tuple(f"model.layers.{layer}.self_attn.indexer." for layer in shared_layers(config))
    unused += VISION_MODULES
    if missing := [name for name in report["missing_keys"] if not name.startswith(unused)]:
        raise ValueError(f"{folder} lacks {sorted(missing)}")
    if (folder / "quant_model_description.json").exists():
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear) and f"{name}.bias" in weights:
                module.bias = torch.nn.Parameter(weights[f"{name}.bias"])
    if config.model_type == "deepseek_v32":
        share_indices(model)
    return model.eval()


@torch.inference_mode()  # type: ignore[untyped-decorator]
def run_prompt(model: Any, prompt: list[int], new_tokens: int) -> tuple[dict[str, Any], float]:
    """One case of expected.json, and the least lead of a greedy token over the runner-up."""
    cache = transformers.DynamicCache(config=model.config)

    def logprobs(tokens: Tensor) -> Tensor:
        logits: Tensor = model(input_ids=tokens[None], cache=cache, use_cache=True).logits[0]
        return logits.log_softmax(-1)

    rows = [row for chunk in torch.split(torch.tensor(prompt), PREFILL_CHUNK) for row in logprobs(chunk)]
    while len(rows) < len(prompt) + new_tokens - 1:
        rows.append(logprobs(rows[-1].argmax()[None])[0])
    ranked, tokens = torch.stack(rows[len(prompt) - 1 :]).sort(descending=True)
    case = {
        "prompt": prompt,
        "prompt_logprobs": [None, *(round(row[token].item(), 6) for row, token in zip(rows, prompt[1:], strict=False))],
        "greedy": tokens[:, 0].tolist(),
        "greedy_logprobs": [round(value, 6) for value in ranked[:, 0].tolist()],
    }
    return case, (ranked[:, 0] - ranked[:, 1]).min().item()


def largest_difference(stored: dict[str, Any], computed: dict[str, Any]) -> float:
    if stored["greedy"] != computed["greedy"]:
        return float("inf")
    a, b = (torch.tensor(case["prompt_logprobs"][1:] + case["greedy_logprobs"]) for case in (stored, computed))
    return float((a - b).abs().max())


def write_expected(folder: Path, cases: list[dict[str, Any]]) -> None:
    (folder / "expected.json").write_text(json.dumps({"cases": cases}) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="compare with expected.json and write nothing")
    mode.add_argument("--prompts", type=json.loads, help="lists of token ids, such as '[[1, 2, 3], [4]]'")
    parser.add_argument("--new-tokens", type=int, default=24, help="greedy tokens for each of --prompts")
    args = parser.parse_args()

    failed = False
    for folder in args.folders:
        if args.prompts:
            stored = [{"prompt": prompt, "greedy": [0] * args.new_tokens} for prompt in args.prompts]
        else:
            stored = json.loads((folder / "expected.json").read_bytes())["cases"]
        model = load_model(folder)
        computed = [run_prompt(model, case["prompt"], len(case["greedy"]))[0] for case in stored]
        if args.check:
            difference = max(map(largest_difference, stored, computed))
            print(f"{folder}: logprobs differ by at most {difference:.1e}")
            failed |= not difference <= TOLERANCE
        else:
            write_expected(folder, [old | new for old, new in zip(stored, computed, strict=True)])
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
