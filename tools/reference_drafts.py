#!/usr/bin/env python3
"""Adds the drafts of a Qwen3.5 or Qwen3-Next MTP layer to a checkpoint's expected.json.

transformers does not build that layer. This puts one of its decoder layers behind the merge that vLLM defines, and
recomputes the whole sequence for every draft, so that no cache is involved.
"""

import argparse
import copy
import json
from pathlib import Path
from typing import Any

import reference
import torch
import transformers
from checkpoints.dequantize import read_dequantized
from torch import Tensor

DRAFT_LENGTH = 3
LEAST_LEAD = 2e-3  # a run of drafts ends before a closer choice, which rounding could flip
TOP_TOKENS = 5


def has_qwen_mtp(config: Any) -> bool:
    return bool(config.model_type == "qwen3_next" or getattr(config, "mtp_num_hidden_layers", 0))


class QwenMtp:
    def __init__(self, folder: Path, target: Any) -> None:
        self.target = target
        self.weights = {
            name.removeprefix("mtp."): torch.from_numpy(array)
            for name, array in read_dequantized(folder).items()
            if name.startswith("mtp.")
        }
        config = copy.deepcopy(target.config.get_text_config())
        config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
        self.eps = config.rms_norm_eps
        state = {name: weight for name, weight in self.weights.items() if name.startswith(("layers.", "norm."))}
        self.layer_and_norm, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
            None,
            config=config,
            state_dict=state | {"embed_tokens.weight": target.get_input_embeddings().weight},
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
        if report["missing_keys"]:
            raise ValueError(f"the MTP layer of {folder} lacks {sorted(report['missing_keys'])}")

    def norm(self, name: str, values: Tensor) -> Tensor:
        return values * (values.square().mean(-1, keepdim=True) + self.eps).rsqrt() * (1 + self.weights[name])

    def step(self, hidden: Tensor, next_tokens: list[int]) -> Tensor:
        """The normalised state at the last position, where position i merges hidden[i] and next_tokens[i]."""
        embeddings = self.target.get_input_embeddings()(torch.tensor(next_tokens))
        both = [self.norm("pre_fc_norm_embedding.weight", embeddings), self.norm("pre_fc_norm_hidden.weight", hidden)]
        merged = torch.cat(both, -1) @ self.weights["fc.weight"].T
        state: Tensor = self.layer_and_norm(inputs_embeds=merged[None], use_cache=False).last_hidden_state[0, -1]
        return state

    def draft_logprobs(self, hidden: Tensor, tokens: list[int]) -> list[Tensor]:
        """Of each greedy draft after `tokens`, given the target's final states for all of them but the last."""
        rows = []
        for _ in range(DRAFT_LENGTH):
            state = self.step(hidden, tokens[1:])
            rows.append(self.target.lm_head(state).log_softmax(-1))
            hidden, tokens = torch.cat([hidden, state[None]]), [*tokens, int(rows[-1].argmax())]
        return rows


def clear_choices(rows: list[Tensor]) -> list[int]:
    tokens = []
    for row in rows:
        logprobs, best = row.topk(2)
        if logprobs[0] - logprobs[1] < LEAST_LEAD:
            break
        tokens.append(int(best[0]))
    return tokens


def add_drafts(folder: Path, target: Any) -> None:
    """Each case gets `drafts`, whose entry i follows greedy token i, and the first draft's best tokens."""
    mtp = QwenMtp(folder, target)
    cases = json.loads((folder / "expected.json").read_bytes())["cases"]
    for case in cases:
        tokens = case["prompt"] + case["greedy"]
        with torch.inference_mode():
            hidden = target.model(input_ids=torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
            rounds = [mtp.draft_logprobs(hidden[:n], tokens[: n + 1]) for n in range(len(case["prompt"]), len(tokens))]
        logprobs, best = rounds[0][0].topk(TOP_TOKENS)
        case["drafts"] = [clear_choices(rows) for rows in rounds]
        case["first_draft_logprobs"] = [[int(t), round(float(p), 6)] for t, p in zip(best, logprobs, strict=True)]
    reference.write_expected(folder, cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    for folder in parser.parse_args().folders:
        add_drafts(folder, reference.load_model(folder))


if __name__ == "__main__":
    main()
