#!/usr/bin/env python3
"""Times decoding in `vllm serve` over the plugin and in `talus serve`, in turns.

    vllm_plugin.py MODEL --vllm build-vllm/bin/vllm

If talus is installed beside that vllm, both servers come from there, and otherwise from --build. Neither drafts.
A rate is the tokens of whole replies to one-token prompts, over the time that the clients wait. The script prints each
server's median tokens/s, and the median and quartiles of their ratios.
"""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from servers import request, running_server


def rate(port: int, requests: int, tokens: int) -> float:
    bodies = [
        {"prompt": [100 + i], "max_tokens": tokens, "temperature": 0, "ignore_eos": True} for i in range(requests)
    ]
    with ThreadPoolExecutor(requests) as clients:
        start = time.perf_counter()
        replies = list(clients.map(partial(request, port, "/v1/completions"), bodies))
        seconds = time.perf_counter() - start
    return sum(int(json.loads(reply)["usage"]["completion_tokens"]) for reply in replies) / seconds


def compare(plugin: int, own: int, requests: int, args: argparse.Namespace) -> str:
    rates: dict[int, list[float]] = {plugin: [], own: []}
    for port in rates:  # to warm up
        rate(port, requests, args.tokens)
    for turn in range(args.rounds):
        for port in (plugin, own) if turn % 2 else (own, plugin):
            rates[port].append(rate(port, requests, args.tokens))
    low, middle, high = quantiles(ours / theirs for ours, theirs in zip(rates[plugin], rates[own], strict=True))
    return f"{median(rates[plugin]):.1f} | {median(rates[own]):.1f} | {middle:.3f} | {low:.2f} to {high:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--vllm", type=Path, default="build-vllm/bin/vllm")
    parser.add_argument("--build", type=Path, default=Path("build"), help="with the program and the Python package")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--quantization", help="talus's own, such as int8")
    parser.add_argument("--load-format", default="auto")
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 16], help="at once")
    parser.add_argument("--tokens", type=int, default=64, help="in each reply")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()

    program = args.vllm.with_name("talus")
    if not program.exists():
        program = args.build / "talus"
        os.environ["PYTHONPATH"] = str(args.build.absolute() / "python")
    os.environ.update(TALUS_VLLM="1", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
    serve = ["serve", args.model, "--load-format", args.load_format, "--max-model-len", 2048]
    serve += ["--gpu-memory-utilization", 0.4]
    own_flags = {"threads": args.threads} | ({"quantization": args.quantization} if args.quantization else {})
    vllm = [args.vllm, *serve, "--additional-config", json.dumps({"talus": own_flags})]
    talus = [program, *serve, "--spec-method=none", *(f"--{k}={v}" for k, v in own_flags.items())]
    with running_server(vllm) as plugin, running_server(talus) as own:
        print("| Requests | Plugin | talus serve | Ratio | Quartiles |\n|---|---|---|---|---|")
        for requests in args.requests:
            print(f"| {requests} | {compare(plugin, own, requests, args)} |", flush=True)


if __name__ == "__main__":
    main()
