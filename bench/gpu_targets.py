#!/usr/bin/env python3
"""Measures --device cuda against the GPU's roofline and against transformers with torch.compile, on random weights."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Config = dict[str, Any]


def qwen3(hidden: int, intermediate: int, layers: int, heads: int, *, tied: bool, vocab: int = 151936) -> Config:
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "torch_dtype": "bfloat16",
        "hidden_act": "silu",
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": min(heads, 8),
        "head_dim": 128,
        "vocab_size": vocab,
        "tie_word_embeddings": tied,
        "max_position_embeddings": 40960,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
    }


@dataclass
class Plan:
    large: Config
    small: Config
    prefill: int
    decode: int
    requests: int


QWEN3_8B = qwen3(4096, 12288, 36, 32, tied=False)
QWEN3_0_6B = qwen3(1024, 3072, 28, 16, tied=True)
TOY = qwen3(32, 32, 1, 1, tied=True, vocab=64)


def layer_weights(config: Config) -> int:
    heads = config["num_attention_heads"] + config["num_key_value_heads"]
    columns = 2 * heads * config["head_dim"] + 3 * config["intermediate_size"]
    return int(config["num_hidden_layers"] * config["hidden_size"] * columns)


def decode_bytes(config: Config) -> int:
    return 2 * (layer_weights(config) + int(config["vocab_size"] * config["hidden_size"]))


def prefill_operations_per_token(config: Config, tokens: int) -> int:
    causal_attention = 2 * tokens * config["num_attention_heads"] * config["head_dim"] * config["num_hidden_layers"]
    return 2 * layer_weights(config) + int(causal_attention)


def talus_bench(arguments: argparse.Namespace, config: Config, *flags: object) -> Any:
    paths = [arguments.libraries, os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {"LD_LIBRARY_PATH": ":".join(filter(None, paths))}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        command = [arguments.talus, "bench", folder, "--device", "cuda", "--load-format", "dummy", "--json"]
        command += ["--skip-tokenizer-init", *map(str, flags)]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def rates(report: Any) -> dict[str, float]:
    return {test["kind"]: test["tokens_per_second"]["median"] for test in report["tests"]}


def report_talus(arguments: argparse.Namespace, plan: Plan) -> dict[str, float]:
    decode_only = ["--prefill", 0, "--concurrency", 0, "--decode", plan.decode]
    roofline = talus_bench(arguments, TOY, *decode_only, "--per-op")["roofline"]
    bandwidth, matmul = roofline["bytes_per_second"], roofline["float_operations_per_second"]
    print(f"roofline: {bandwidth / 1e9:.0f} GB/s, {matmul / 1e12:.0f} TFLOP/s")

    flags = ["--prefill", plan.prefill, "--max-num-batched-tokens", plan.prefill, "--decode", plan.decode]
    flags += ["--concurrency", plan.requests, "--input-len", plan.decode, "--output-len", plan.decode]
    large = rates(talus_bench(arguments, plan.large, *flags))
    share = large["decode"] * decode_bytes(plan.large) / bandwidth
    print(f"large model, decode: {large['decode']:.1f} tokens/s, {share:.0%} of the bandwidth (target 75%)")
    share = large["prefill"] * prefill_operations_per_token(plan.large, plan.prefill) / matmul
    print(f"large model, prefill: {large['prefill']:.0f} tokens/s, {share:.0%} of the matmul rate (target 60%)")
    print(f"large model, {plan.requests} requests: {large['concurrent']:.0f} tokens/s, in and out")

    for name, mode in (("replay", []), ("eager", ["--enforce-eager"])):
        rate = rates(talus_bench(arguments, plan.small, *decode_only, *mode))["decode"]
        print(f"small model, decode, {name}: {rate:.1f} tokens/s")
    return large


def transformers_rates(plan: Plan, device: str) -> dict[str, float]:
    import torch
    import transformers

    def best_seconds(work: Callable[[], Any]) -> float:
        seconds = []
        for _ in range(4):  # the first compiles, and the second records CUDA graphs
            start = time.perf_counter()
            work().cpu()
            seconds.append(time.perf_counter() - start)
        return min(seconds)

    with torch.device(device):
        config = transformers.AutoConfig.for_model(**plan.large)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (1, plan.prefill), device=device)

    # On a GPU, a static cache makes generate() compile the decode step.
    def generate(tokens: int) -> Any:
        return model.generate(prompt[:, :1], max_new_tokens=tokens, do_sample=False, cache_implementation="static")

    with torch.no_grad():
        decode = best_seconds(lambda: generate(plan.decode + 1)) - best_seconds(lambda: generate(1))
        for layer in model.model.layers:
            layer.compile()  # one compilation serves them all
        prefill = best_seconds(lambda: model(prompt, use_cache=False, logits_to_keep=1).logits)
    return {"decode": plan.decode / decode, "prefill": plan.prefill / prefill}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("talus")
    parser.add_argument("--libraries", help="a folder of shared libraries for talus alone")
    parser.add_argument("--rehearse", action="store_true", help="a toy model, and transformers on the CPU")
    arguments = parser.parse_args()
    plan = Plan(TOY, TOY, 16, 4, 2) if arguments.rehearse else Plan(QWEN3_8B, QWEN3_0_6B, 4096, 128, 64)
    ours = report_talus(arguments, plan)
    for kind, rate in transformers_rates(plan, "cpu" if arguments.rehearse else "cuda").items():
        print(f"transformers with torch.compile, {kind}: {rate:.1f} tokens/s; talus is {ours[kind] / rate:.2f}x that")


if __name__ == "__main__":
    main()
