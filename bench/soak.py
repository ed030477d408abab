#!/usr/bin/env python3
"""Soaks a server of its own, on loopback, in streams, disconnects and bad requests, with a KV pool that is too small.

It fails on a crash, a wrong or lost reply, growing memory, a KV block or a descriptor that is not returned, or a slow
/health. It also fails if the load was lighter than asked: too few open streams, or no preemption.
Replies are seeded, so each must equal the one that the same request got from the idle server.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TINY_MODEL = Path(__file__).resolve().parents[1] / "tests/data/checkpoints/llama"
SMALL_POOL = ["--max-model-len", "256", "--num-gpu-blocks-override", "96", "--max-num-seqs", "64"]
BAD_BODIES = [
    b"{",
    b"[" * 1000,
    b'{"prompt": [-1]}',
    b'{"prompt": "a", "logit_bias": {"99999999": 1}}',
    b'{"prompt": "a", "max_tokens": 9999, "stream": true}',
    b'{"prompt": "a", "guided_regex": "("}',
]
MAX_HEALTH_SECONDS = 0.1
MAX_GROWTH_MIB = 16
MAX_KEPT_DESCRIPTORS = 4  # the sockets of the grammar compilers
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
async def exchange(port: int, path: str, body: bytes = b"", unsent: int = 0) -> AsyncIterator[asyncio.StreamReader]:
    """Speaks HTTP/1.0, whose replies end when the connection does and need no decoding."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        writer.write(body[: len(body) - unsent])
        yield reader
    finally:
        writer.transport.abort()


async def fetch(port: int, path: str, body: bytes = b"") -> tuple[int, str]:
    async with exchange(port, path, body) as reader:
        head, _, text = (await asyncio.wait_for(reader.read(), REPLY_SECONDS)).decode().partition("\r\n\r\n")
    return int(head.split()[1]), text


async def generate(port: int, request: dict[str, Any], stream: bool) -> tuple[str, list[int], str]:
    """The reply's text, tokens and finish reason."""
    status, text = await fetch(port, "/v1/completions", json.dumps(request | {"stream": stream}).encode())
    if status != 200 or (stream and not text.endswith("data: [DONE]\n\n")):
        raise ValueError(f"status {status}: {text[-200:]}")
    documents = [event.removeprefix("data: ") for event in text.split("\n\n")[:-2]] if stream else [text]
    parts = [json.loads(document)["choices"][0] for document in documents]
    tokens = [token for part in parts for token in part["token_ids"]]
    return "".join(part["text"] for part in parts), tokens, parts[-1]["finish_reason"]


async def metric(port: int, *names: str) -> float:
    """The sum of these series."""
    _, text = await fetch(port, "/metrics")
    samples = re.findall(rf"^vllm:(?:{'|'.join(names)}){{.*}} (\S+)$", text, re.MULTILINE)
    if len(samples) < len(names):
        raise LookupError(f"/metrics lacks one of {names}")
    return sum(map(float, samples))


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


def watch(port: int, seconds: float) -> tuple[float, list[float]]:
    """The slowest /health, and samples of how many requests the engine holds.

    It runs in its own process, so that it times the server and not the clients' event loop.
    """

    async def probe() -> tuple[float, list[float]]:
        slowest, end = 0.0, time.monotonic() + seconds
        held: list[float] = []
        # It goes on while the last requests drain.
        while (start := time.monotonic()) < end or (held[-1] > 0 and start < end + REPLY_SECONDS):
            status, _ = await fetch(port, "/health")
            slowest = max(slowest, time.monotonic() - start if status == 200 else float("inf"))
            held.append(await metric(port, "num_requests_running", "num_requests_waiting"))
            await asyncio.sleep(0.05)
        return slowest, held

    return asyncio.run(probe())


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


@dataclass
class Clients:
    """Each action is one request, and returns its outcome."""

    port: int
    requests: list[dict[str, Any]]
    expected: list[tuple[str, list[int], str]]
    outcomes: Counter[str] = field(default_factory=Counter)

    async def stream(self, rng: random.Random) -> str:
        return await (self.disconnect if rng.random() < 0.2 else self.compare)(rng, True)

    async def other(self, rng: random.Random) -> str:
        dice = rng.random()
        if dice < 0.6:
            status, _ = await fetch(self.port, "/v1/completions", rng.choice(BAD_BODIES))
            return "refused" if status == 400 else "wrong"
        if dice < 0.7:
            async with exchange(self.port, "/v1/completions", json.dumps(rng.choice(self.requests)).encode(), unsent=9):
                return "disconnected"
        return await (self.disconnect if dice < 0.8 else self.compare)(rng, False)

    async def compare(self, rng: random.Random, stream: bool) -> str:
        index = rng.randrange(len(self.requests))
        return "correct" if await generate(self.port, self.requests[index], stream) == self.expected[index] else "wrong"

    async def disconnect(self, rng: random.Random, stream: bool) -> str:
        """Leaves while the request waits, or partway through its reply."""
        body = json.dumps(rng.choice(self.requests) | {"stream": stream}).encode()
        async with exchange(self.port, "/v1/completions", body) as reader:
            with contextlib.suppress(TimeoutError, asyncio.IncompleteReadError):
                await asyncio.wait_for(reader.readexactly(rng.randrange(2000)), rng.uniform(0, 10))
        return "disconnected"

    async def repeat(self, act: Callable[[random.Random], Awaitable[str]], rng: random.Random, end: float) -> None:
        while time.monotonic() < end:
            try:
                outcome = await act(rng)
            except (OSError, ValueError, LookupError) as error:
                print(f"lost a reply: {error!r}", file=sys.stderr)
                outcome = "lost"
                await asyncio.sleep(1)
            self.outcomes[outcome] += 1


async def soak(port: int, pid: int, seconds: float, streams: int, seed: int) -> list[str]:
    """Returns what went wrong."""
    requests = make_requests(random.Random(seed))
    clients = Clients(port, requests, [await generate(port, request, stream=False) for request in requests])
    idle_descriptors = descriptors(pid)
    # Some clients are always between two streams, so there are spare ones.
    others = max(streams // 10, 1)
    acts = [clients.stream] * (streams + 2 * others) + [clients.other] * others
    end = time.monotonic() + seconds

    with ProcessPoolExecutor(1) as watcher:
        watched = watcher.submit(watch, port, seconds)
        load = asyncio.gather(*(clients.repeat(act, random.Random(f"{seed}/{i}"), end) for i, act in enumerate(acts)))
        await asyncio.sleep(seconds / 2)
        halfway = resident_mib(pid)
        await asyncio.sleep(seconds / 2)
        final = resident_mib(pid)
        await load
        slowest, held = watched.result()
    await asyncio.sleep(1)  # for the last disconnects to reach the engine
    kept_descriptors = descriptors(pid) - idle_descriptors
    gauges = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
    left = {name: await metric(port, name) for name in gauges}
    preemptions = await metric(port, "num_preemptions_total")
    open_streams = statistics.median(held) - others
    outcomes = clients.outcomes

    print(f"requests: {dict(outcomes)}; preemptions: {preemptions:.0f}")
    print(f"open streams in the engine: a median of at least {open_streams:.0f}")
    print(f"resident memory: {halfway:.1f} MiB halfway, {final:.1f} MiB at the end")
    print(f"slowest /health of {len(held)}: {slowest * 1000:.1f} ms")
    checks = {
        "wrong or lost replies": outcomes["wrong"] + outcomes["lost"] > 0,
        "memory grew": final - halfway > MAX_GROWTH_MIB,
        f"the engine did not empty: {left}": any(left.values()),
        f"{kept_descriptors} descriptors stayed open": kept_descriptors > MAX_KEPT_DESCRIPTORS,
        "/health was slow": slowest > MAX_HEALTH_SECONDS,
        "too few streams were open": open_streams < streams,
        "part of the load never happened": not all(
            [preemptions, outcomes["correct"], outcomes["disconnected"], outcomes["refused"]]
        ),
    }
    return [fault for fault, happened in checks.items() if happened]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="such as build/talus")
    parser.add_argument("--model", default=str(TINY_MODEL))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--streams", type=int, default=1000, help="how many to keep open")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with own_server(args.binary, args.model) as (process, port):
        try:
            faults = asyncio.run(soak(port, process.pid, args.seconds, args.streams, args.seed))
        except (OSError, LookupError) as error:
            faults = [f"the server stopped answering: {error!r}"]
        process.terminate()
        if process.wait(REPLY_SECONDS) != 0:
            faults.append(f"the server exited with status {process.returncode}")
    if faults:
        sys.exit("FAILED: " + "; ".join(faults))
    print("passed")


if __name__ == "__main__":
    main()
