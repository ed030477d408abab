#!/usr/bin/env python3
"""Times talus beside builds of the llama.cpp family, in turns, and prints each one's tokens/s and talus's ratio to it.

    compare.py CONFIG_FOLDER --peer llama.cpp=PATH/build/bin --gguf int8=Q8_0.gguf --work prefill:512 decode:64

talus runs the config on random weights. Each GGUF must have the same shape, with every matrix in the named precision.
A decode starts from an empty context. http:32 sends 32 requests at once, of 128 tokens in and 64 out.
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

from servers import request, running_server

PROMPT_TOKENS = 128
REPLY_TOKENS = 64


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


def talus_rate(args: argparse.Namespace, precision: str, kind: str, size: int) -> float:
    model = [args.model, "--load-format", "dummy", "--skip-tokenizer-init", "--threads", args.threads]
    model += [] if precision == "bf16" else ["--quantization", precision]
    if kind == "http":
        return http_rate([args.talus, "serve", *model], size, complete)
    tests = ["--prefill", size if kind == "prefill" else 0, "--decode", size if kind == "decode" else 0]
    report = output_of([args.talus, "bench", *model, *tests, "--concurrency", 0, "--repetitions", 1, "--json"])
    return float(report["tests"][0]["tokens_per_second"]["median"])


def peer_rate(args: argparse.Namespace, folder: Path, gguf: str, kind: str, size: int) -> float:
    model = ["-m", gguf, "-t", args.threads, "-fa", 1]
    repacks = b"run-time-repack" in subprocess.run([folder / "llama-bench", "--help"], capture_output=True).stdout
    if kind == "http":
        slots = ["-np", size, "-c", 256 * size, *(["-rtr"] if repacks else [])]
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
    parser.add_argument("--work", nargs="+", default=["prefill:512", "decode:64"], metavar="prefill|decode|http:N")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    peers = dict(peer.split("=", 1) for peer in args.peer)

    print(f"| Work | Weights | talus | {' | '.join(f'{name} | ratio' for name in peers)} |")
    for work in args.work:
        kind, size = work.split(":")
        for precision, gguf in (entry.split("=", 1) for entry in args.gguf):
            engines = [partial(talus_rate, args, precision)]
            engines += [partial(peer_rate, args, Path(folder), gguf) for folder in peers.values()]
            ours, *theirs = zip(*([rate(kind, int(size)) for rate in engines] for _ in range(args.rounds)), strict=True)
            cells = [f"{statistics.median(ours):.1f}"]
            for rates in theirs:
                ratio = statistics.median(a / b for a, b in zip(ours, rates, strict=True))
                cells += [f"{statistics.median(rates):.1f}", f"{ratio:.2f}"]
            print(f"| {kind} {size} | {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
