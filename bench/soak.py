#!/usr/bin/env python3
"""Soaks a server of its own, on loopback, in streams, disconnects and bad requests, with a KV pool that is too small.

It fails on a crash, a wrong or lost reply, growing memory, a KV block that is not returned, or a slow /health.
Replies are seeded, so each must equal the one that the same request got from the idle server.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

TINY_MODEL = Path(__file__).resolve().parents[1] / "tests/data/checkpoints/llama"
SMALL_POOL = ["--max-model-len", "256", "--num-gpu-blocks-override", "96", "--max-num-seqs", "64"]
BAD_BODIES = [b"{", b"[" * 1000, b'{"prompt": [-1]}', b'{"prompt": "a", "logit_bias": {"99999999": 1}}']
MAX_HEALTH_SECONDS = 0.1
MAX_GROWTH_MIB = 16
REPLY_SECONDS = 120  # a reply that takes longer counts as lost


@contextlib.contextmanager
def own_server(binary: Path, model: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen([binary.resolve(), "serve", model, "--port", "0", *SMALL_POOL], stderr=log)
        try:
            while not (found := re.search(r"on http://127\.0\.0\.1:(\d+)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit("the server did not start")
                time.sleep(0.05)
            yield process, int(found[1])
        finally:
            process.kill()
            if process.wait() != 0:
                print(Path(log.name).read_text()[-4000:], file=sys.stderr)


@contextlib.asynccontextmanager
async def exchange(port: int, path: str, body: bytes = b"") -> AsyncIterator[asyncio.StreamReader]:
    """Speaks HTTP/1.0, whose replies end when the connection does and need no decoding."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        writer.write(body)
        yield reader
    finally:
        writer.transport.abort()


async def fetch(port: int, path: str, body: bytes = b"") -> tuple[int, str]:
    async with exchange(port, path, body) as reader:
        head, _, text = (await asyncio.wait_for(reader.read(), REPLY_SECONDS)).decode().partition("\r\n\r\n")
    return int(head.split()[1]), text


async def generate(port: int, request: dict[str, Any], stream: bool) -> tuple[str, list[int]]:
    status, text = await fetch(port, "/v1/completions", json.dumps(request | {"stream": stream}).encode())
    if status != 200 or (stream and not text.endswith("data: [DONE]\n\n")):
        raise ValueError(f"status {status}: {text[-200:]}")
    documents = [event.removeprefix("data: ") for event in text.split("\n\n")[:-2]] if stream else [text]
    parts = [json.loads(document)["choices"][0] for document in documents]
    return "".join(part["text"] for part in parts), [token for part in parts for token in part["token_ids"]]


async def metric(port: int, name: str) -> float:
    _, text = await fetch(port, "/metrics")
    return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", text, re.MULTILINE)))


def make_requests(rng: random.Random) -> list[dict[str, Any]]:
    """Prompts share prefixes, so that cache hits mix with preemptions."""
    stems = [[rng.randrange(500) for _ in range(64)] for _ in range(8)]
    return [
        {
            "prompt": rng.choice(stems)[: rng.randrange(64)] + [rng.randrange(500) for _ in range(rng.randint(1, 32))],
            "max_tokens": rng.randint(1, 96),
            "seed": seed,
            "return_token_ids": True,
        }
        for seed in range(200)
    ]


def slowest_health(port: int, seconds: float) -> float:
    """Runs in its own process, so that it times the server and not the clients' event loop."""

    async def probe() -> float:
        slowest, end = 0.0, time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            status, _ = await fetch(port, "/health")
            slowest = max(slowest, time.monotonic() - start if status == 200 else float("inf"))
            await asyncio.sleep(0.05)
        return slowest

    return asyncio.run(probe())


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


async def soak(port: int, pid: int, seconds: float, streams: int, seed: int) -> list[str]:
    """Returns what went wrong."""
    requests = make_requests(random.Random(seed))
    expected = [await generate(port, request, stream=False) for request in requests]
    counts: Counter[str] = Counter()
    end = time.monotonic() + seconds

    async def act(rng: random.Random) -> str:
        index, dice = rng.randrange(len(requests)), rng.random()
        if dice < 0.1:
            status, _ = await fetch(port, "/v1/completions", rng.choice(BAD_BODIES))
            return "refused" if status == 400 else "wrong"
        if dice < 0.3:
            body = json.dumps(requests[index] | {"stream": rng.random() < 0.7}).encode()
            async with exchange(port, "/v1/completions", body) as reader:
                with contextlib.suppress(TimeoutError, asyncio.IncompleteReadError):
                    await asyncio.wait_for(reader.readexactly(rng.randrange(2000)), rng.uniform(0, 10))
            return "disconnected"
        return "correct" if await generate(port, requests[index], dice < 0.9) == expected[index] else "wrong"

    async def client(rng: random.Random) -> None:
        while time.monotonic() < end:
            try:
                outcome = await act(rng)
            except (OSError, ValueError, LookupError) as error:
                print(f"lost a reply: {error!r}", file=sys.stderr)
                outcome = "lost"
                await asyncio.sleep(1)
            counts[outcome] += 1

    with ProcessPoolExecutor(1) as prober:
        health = prober.submit(slowest_health, port, seconds)
        clients = asyncio.gather(*(client(random.Random(f"{seed}/{index}")) for index in range(streams)))
        await asyncio.sleep(seconds / 2)
        halfway = resident_mib(pid)
        await asyncio.sleep(seconds / 2)
        final = resident_mib(pid)
        await clients
        slowest = health.result()
    await asyncio.sleep(1)  # for the last disconnects to reach the engine
    gauges = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
    left = {name: await metric(port, name) for name in gauges}

    print(f"requests: {dict(counts)}; preemptions: {await metric(port, 'num_preemptions_total'):.0f}")
    print(f"resident memory: {halfway:.1f} MiB halfway, {final:.1f} MiB at the end")
    print(f"slowest /health: {slowest * 1000:.1f} ms")
    checks = {
        "wrong or lost replies": counts["wrong"] + counts["lost"] > 0 or counts["correct"] == 0,
        "memory grew": final - halfway > MAX_GROWTH_MIB,
        f"the engine did not empty: {left}": any(left.values()),
        "/health was slow": slowest > MAX_HEALTH_SECONDS,
    }
    return [fault for fault, happened in checks.items() if happened]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="such as build/talus")
    parser.add_argument("--model", default=str(TINY_MODEL))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--streams", type=int, default=1000, help="clients, each with one request open at a time")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with own_server(args.binary, args.model) as (process, port):
        faults = asyncio.run(soak(port, process.pid, args.seconds, args.streams, args.seed))
        process.terminate()
        if process.wait(REPLY_SECONDS) != 0:
            faults.append(f"the server exited with status {process.returncode}")
    if faults:
        sys.exit("FAILED: " + "; ".join(faults))
    print("passed")


if __name__ == "__main__":
    main()
