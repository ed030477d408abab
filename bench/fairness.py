#!/usr/bin/env python3
"""Times a stream's tokens while a long prompt is computed beside it, with and without pacing, in turns.

It prints the longest gap between two of the stream's tokens, and how long the prompt took. The model is a config's
folder, served on random weights. Further arguments go to `talus serve`.
"""

import argparse
import contextlib
import http.client
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from servers import request, running_server

STREAM = {"prompt": [1, 2, 3], "max_tokens": 2000, "ignore_eos": True, "stream": True, "return_token_ids": True}


def time_prompt(port: int, tokens: int) -> float:
    prompt = random.Random(0).choices(range(1000, 30000), k=tokens)
    start = time.perf_counter()
    request(port, "/v1/completions", {"prompt": prompt, "max_tokens": 1})
    return time.perf_counter() - start


def time_beside_stream(port: int, tokens: int) -> tuple[float, float]:
    """The stream's longest gap, and the prompt's time."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as stream, ThreadPoolExecutor(1) as client:
        stream.request("POST", "/v1/completions", json.dumps(STREAM), {"Content-Type": "application/json"})
        arrivals = (time.perf_counter() for line in stream.getresponse() if line.startswith(b"data:"))
        last, longest = next(arrivals), 0.0
        prompt = client.submit(time_prompt, port, tokens)
        while not prompt.done():
            now = next(arrivals)
            last, longest = now, max(longest, now - last)
        return longest, prompt.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--talus", default="build/talus")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    args, flags = parser.parse_known_args()

    serve = [args.talus, "serve", args.model, "--load-format=dummy", "--no-enable-prefix-caching", *flags]
    with running_server(serve) as paced, running_server([*serve, "--max-prefill-stall=3600"]) as unpaced:
        rounds = [[time_beside_stream(port, args.tokens) for port in (paced, unpaced)] for _ in range(args.rounds)]
    for index, name in enumerate(("paced", "unpaced")):
        gaps, seconds = zip(*(runs[index] for runs in rounds), strict=True)
        print(f"{name}: longest gap {max(gaps):.2f} s; the prompt took a median of {median(seconds):.2f} s")
    print(f"the prompt's time, paced over unpaced: {median(ours[1] / plain[1] for ours, plain in rounds):.3f}")


if __name__ == "__main__":
    main()
