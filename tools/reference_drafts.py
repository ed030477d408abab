#!/usr/bin/env python3
"""Adds the drafts of the MTP layer of Qwen, GLM-5.3-Flash or DeepSeek-V4 to a checkpoint's expected.json.

transformers' models leave that layer out. This puts one of their decoder layers behind the family's merge, and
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
from checkpoints import qwen4
from checkpoints.dequantize import read_dequantized
from torch import Tensor

DRAFT_LENGTH = 3
LEAST_LEAD = 2e-3  # a run of drafts ends before a closer choice, which rounding could flip
TOP_TOKENS = 5


def has_mtp(config: Any) -> bool:
    if config.model_type in ("glm5_next_text", "deepseek_v4"):
        return bool(config.num_nextn_predict_layers)
    return bool(config.model_type == "qwen3_next" or getattr(config, "mtp_num_hidden_layers", 0))


class QwenMtp:
    """A state is a row for each position, and begins with what the head reads."""

    def __init__(self, folder: Path, target: Any, prefix: str = "mtp.") -> None:
        self.target = target
        self.embed = target.get_input_embeddings()
        self.config = target.config.get_text_config()
        self.weights = {
            name.removeprefix(prefix): torch.from_numpy(array)
            for name, array in read_dequantized(folder).items()
            if name.startswith(prefix)
        }
        self.one_layer = self.load_one_layer()

    def load_one_layer(self) -> Any:
        return self.text_model(self.weights, layer_types=["full_attention"])

    def text_model(self, weights: dict[str, Tensor], **changed_keys: Any) -> Any:
        config = copy.deepcopy(self.config)
        config.update({"num_hidden_layers": 1, **changed_keys})
        model, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
            None,
            config=config,
            state_dict=weights | {"embed_tokens.weight": self.embed.weight},
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
        if report["missing_keys"]:
            raise ValueError(f"the MTP layer lacks {sorted(report['missing_keys'])}")
        return model

    def unit_rms(self, values: Tensor) -> Tensor:
        return values * (values.square().mean(-1, keepdim=True) + self.config.rms_norm_eps).rsqrt()

    def norm(self, name: str, values: Tensor) -> Tensor:
        return self.unit_rms(values) * (1 + self.weights[f"{name}.weight"].view(values.shape[1:]))

    def run(self, model: Any, **inputs: Tensor) -> Tensor:
        state: Tensor = model(**inputs, use_cache=False).last_hidden_state[0]
        return state

    def target_state(self, tokens: list[int]) -> Tensor:
        return self.run(self.target.model, input_ids=torch.tensor([tokens]))

    def step(self, state: Tensor, embeddings: Tensor) -> Tensor:
        """The next state, whose position i merges state[i] and the embedding of token i + 1."""
        both = [self.norm("pre_fc_norm_embedding", embeddings), self.norm("pre_fc_norm_hidden", state)]
        return self.run(self.one_layer, inputs_embeds=torch.cat(both, -1)[None] @ self.weights["fc.weight"].T)

    def draft_logprobs(self, state: Tensor, tokens: list[int]) -> list[Tensor]:
        """Of each greedy draft after `tokens`, given the target's state for all of them but the last."""
        rows = []
        for _ in range(DRAFT_LENGTH):
            last = self.step(state, self.embed(torch.tensor(tokens[1:])))[-1]
            rows.append(self.target.lm_head(last[: self.config.hidden_size]).log_softmax(-1))
            state, tokens = torch.cat([state, last[None]]), [*tokens, int(rows[-1].argmax())]
        return rows


class Qwen4Mtp(QwenMtp):
    """The streams follow in each row of a state. They are merged as in transformers' MtpLayerHC."""

    def load_one_layer(self) -> Any:
        return self.text_model(self.weights, layer_types=["indexed_attention"], ple_layer_ids=[])

    def run(self, model: Any, **inputs: Tensor) -> Tensor:
        mixer = getattr(model, "language_model", model).hyper_connection_mixer
        streams: list[Tensor] = []
        with mixer.register_forward_pre_hook(lambda module, args: streams.append(args[0][0])):
            return torch.cat([super().run(model, **inputs), *streams], -1)

    def step(self, state: Tensor, embeddings: Tensor) -> Tensor:
        streams = state.unflatten(-1, (-1, self.config.hidden_size))[:, 1:]
        token = self.norm("pre_fc_norm_embedding", embeddings) @ self.weights["fc_embedding.weight"].T
        merged = self.norm("pre_fc_norm_hidden", streams) @ self.weights["fc_hidden.weight"].T + token[:, None]
        with self.one_layer.layers[0].register_forward_pre_hook(lambda module, args: merged.flatten(1)[None]):
            return self.run(self.one_layer, inputs_embeds=embeddings[None])


class GlmMtp(QwenMtp):
    """DeepSeek's merge, before a layer of GLM-5.3-Flash that has a plain residual."""

    def __init__(self, folder: Path, target: Any) -> None:
        layer = target.config.get_text_config().num_hidden_layers
        super().__init__(folder, target, f"model.language_model.layers.{layer}.")

    def load_one_layer(self) -> Any:
        weights = {f"layers.0.{name}": weight for name, weight in self.weights.items()}
        weights["norm.weight"] = self.weights["shared_head.norm.weight"]
        # Hyper-connections with one stream, all of whose weights come out as one.
        for prefix in ("layers.0.hc_attn_", "layers.0.hc_ffn_"):
            weights[prefix + "fn"] = torch.zeros(3, self.config.hidden_size)
            weights |= {prefix + "base": torch.tensor([50.0, 0, 0]), prefix + "scale": torch.ones(3)}
        kinds = {"layer_types": ["indexed_attention"], "mlp_layer_types": ["sparse"], "indexer_types": ["full"]}
        return self.text_model(weights, hc_mult=1, hc_eps=0.0, **kinds)

    def step(self, state: Tensor, embeddings: Tensor) -> Tensor:
        token = self.unit_rms(embeddings) * self.weights["enorm.weight"]
        token[0] = 0
        both = torch.cat([token, self.unit_rms(state) * self.weights["hnorm.weight"]], -1)
        return self.run(self.one_layer, inputs_embeds=both[None] @ self.weights["eh_proj.weight"].T)


class DeepSeekV4Mtp(QwenMtp):
    """The streams follow in each row of a state. They are merged as in vLLM's module."""

    def __init__(self, folder: Path, target: Any) -> None:
        super().__init__(folder, target, "mtp.0.")

    def load_one_layer(self) -> Any:
        weights = {
            name if name.startswith(("hc_head_", "norm.")) else f"layers.0.{name}": weight
            for name, weight in self.weights.items()
        }
        return self.text_model(weights, layer_types=["sliding_attention"], mlp_layer_types=["moe"])

    def run(self, model: Any, **inputs: Tensor) -> Tensor:
        streams: list[Tensor] = []
        with model.hc_head.register_forward_pre_hook(lambda module, args: streams.append(args[0][0].flatten(1))):
            return torch.cat([super().run(model, **inputs), *streams], -1)

    def step(self, state: Tensor, embeddings: Tensor) -> Tensor:
        streams = state.unflatten(-1, (-1, self.config.hidden_size))[:, 1:]
        token = self.unit_rms(embeddings) * self.weights["enorm.weight"] @ self.weights["e_proj.weight"].T
        token[0] = 0
        merged = self.unit_rms(streams) * self.weights["hnorm.weight"] @ self.weights["h_proj.weight"].T
        with self.one_layer.layers[0].register_forward_pre_hook(lambda module, args: (merged + token[:, None])[None]):
            return self.run(self.one_layer, inputs_embeds=embeddings[None])


def load_mtp(folder: Path, target: Any) -> QwenMtp:
    model_type = target.config.get_text_config().model_type
    if model_type == "glm5_next_text":
        return GlmMtp(folder, target)
    if model_type == "deepseek_v4":
        return DeepSeekV4Mtp(folder, target)
    return Qwen4Mtp(folder, target) if model_type in qwen4.MODEL_TYPES else QwenMtp(folder, target)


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
    mtp = load_mtp(folder, target)
    cases = json.loads((folder / "expected.json").read_bytes())["cases"]
    for case in cases:
        tokens = case["prompt"] + case["greedy"]
        with torch.inference_mode():
            hidden = mtp.target_state(tokens)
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
