#!/usr/bin/env python3
"""Measures the machine's ceilings, then times talus beside builds of the llama.cpp family, in turns.

    compare.py CONFIG_FOLDER --peer llama.cpp=PATH/build/bin --gguf int8=Q8_0.gguf --chart speed.svg

It prints a table of tokens/s and of talus's ratio to each peer. talus runs the config on random weights. Each GGUF must
have the same shape, with every matrix in the named precision, and for http a vocabulary. A decode starts from an empty
context. http:32 sends 32 requests at once, of 128 tokens in and 64 out, and counts them all.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from chart import bar_chart
from servers import request, running_server

PROMPT_TOKENS = 128
REPLY_TOKENS = 64
# KIND:SIZE[:WEIGHTS[:ROUNDS]]. The last two take minutes a round.
DEFAULT_WORK = ["prefill:512", "decode:32", "prefill:4096:int8:1", "http:32:int8:1"]


def output_of(command: Sequence[object]) -> Any:
    return json.loads(subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout)


def http_rate(command: Sequence[object], requests: int, generate: Callable[[int, list[int]], int]) -> float:
    rng = random.Random(0)
    warm_up, *prompts = ([rng.randrange(1000, 30000) for _ in range(PROMPT_TOKENS)] for _ in range(requests + 1))
    with running_server(command) as port, ThreadPoolExecutor(requests) as clients:
        generate(port, warm_up)
        start = time.perf_counter()
        generated = list(clients.map(partial(generate, port), prompts))
        seconds = time.perf_counter() - start
    if set(generated) != {REPLY_TOKENS}:
        raise ValueError(f"{command[0]} generated {generated} tokens")
    return requests * (PROMPT_TOKENS + REPLY_TOKENS) / seconds


def complete(port: int, prompt: list[int]) -> int:
    body = {"prompt": prompt, "max_tokens": REPLY_TOKENS, "temperature": 0, "ignore_eos": True}
    return int(json.loads(request(port, "/v1/completions", body))["usage"]["completion_tokens"])


def talus_model(args: argparse.Namespace, precision: str) -> list[object]:
    quantization = [] if precision == "bf16" else ["--quantization", precision]
    return [args.model, "--load-format", "dummy", "--skip-tokenizer-init", "--threads", args.threads, *quantization]


def print_ceilings(args: argparse.Namespace) -> None:
    tests = ["--prefill", 1, "--decode", 0, "--concurrency", 0, "--per-op", "--json"]
    roofline = output_of([args.talus, "bench", *talus_model(args, "int8"), *tests])["roofline"]
    print(
        "Ceilings, in billions:",
        ", ".join(f"{rate / 1e9:.0f} {name.replace('_', ' ')}" for name, rate in roofline.items()),
    )


def talus_rate(args: argparse.Namespace, precision: str, kind: str, size: int) -> float:
    model = talus_model(args, precision)
    if kind == "http":
        return http_rate([args.talus, "serve", *model], size, complete)
    tests = ["--prefill", size if kind == "prefill" else 0, "--decode", size if kind == "decode" else 0]
    report = output_of([args.talus, "bench", *model, *tests, "--concurrency", 0, "--repetitions", 1, "--json"])
    return float(report["tests"][0]["tokens_per_second"]["median"])


def peer_rate(args: argparse.Namespace, folder: Path, gguf: str, kind: str, size: int) -> float:
    model = ["-m", gguf, "-t", args.threads, "-fa", 1]
    repacks = b"run-time-repack" in subprocess.run([folder / "llama-bench", "--help"], capture_output=True).stdout
    if kind == "http":
        slots = ["--log-disable", "-np", size, "-c", 256 * size, *(["-rtr"] if repacks else [])]
        return http_rate([folder / "llama-server", *model, *slots], size, complete)
    tests = ["-p", size if kind == "prefill" else 0, "-n", size if kind == "decode" else 0]
    tests += ["-rtr", 1] if repacks else []
    # llama.cpp warms up on the whole prompt, which changes nothing for a long one.
    tests += ["--no-warmup"] if size > 1024 and not repacks else []
    return float(output_of([folder / "llama-bench", *model, *tests, "-r", 1, "-o", "json"])[0]["avg_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder with config.json")
    parser.add_argument("--talus", default="build/talus")
    parser.add_argument("--peer", nargs="+", required=True, metavar="NAME=FOLDER", help="holds llama-bench")
    parser.add_argument("--gguf", nargs="+", required=True, metavar="bf16|int8|int4=FILE")
    parser.add_argument("--work", nargs="+", default=DEFAULT_WORK, metavar="prefill|decode|http:N[:WEIGHTS[:ROUNDS]]")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    peers = dict(peer.split("=", 1) for peer in args.peer)

    print_ceilings(args)
    print(f"\n| Work | Weights | talus | {' | '.join(f'{name} | ratio' for name in peers)} |")
    print("|---" * (3 + 2 * len(peers)) + "|")
    medians = {}
    for work in args.work:
        kind, size, only, rounds = f"{work}::".split(":")[:4]
        for precision, gguf in (entry.split("=", 1) for entry in args.gguf):
            if only not in ("", precision):
                continue
            engines = [partial(talus_rate, args, precision)]
            engines += [partial(peer_rate, args, Path(folder), gguf) for folder in peers.values()]
            turns = [[rate(kind, int(size)) for rate in engines] for _ in range(int(rounds or args.rounds))]
            rates = [statistics.median(column) for column in zip(*turns, strict=True)]
            medians[f"{kind} {size}, {precision}"] = rates
            cells = [f"{rates[0]:.1f}"]
            for peer in range(1, len(engines)):
                cells += [f"{rates[peer]:.1f}", f"{statistics.median(turn[0] / turn[peer] for turn in turns):.2f}"]
            print(f"| {kind} {size} | {precision} | {' | '.join(cells)} |", flush=True)
    if args.chart:
        args.chart.write_text(bar_chart(["talus", *peers], medians))


if __name__ == "__main__":
    main()
