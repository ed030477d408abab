#!/usr/bin/env python3
"""Soaks a server of its own, on loopback, in streams, disconnects and bad requests, with a KV pool that is too small.

Heavy clients join after a first phase without them: slow readers, costly grammars and large /tokenize calls.
It fails on a crash, a wrong or lost reply, growing memory, a KV block or a descriptor that is not returned, a slow
/health, or plain streams that the heavy clients slow down. It also fails if the load was lighter than asked.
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
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from soak_heavy import HeavyClients
from soak_http import REPLY_SECONDS, exchange, fetch, metric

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
MAX_KEPT_BYTES = 8192  # the request that asks for the figure
MAX_SLOWDOWN = 1.5  # of a plain stream's steps, beside the heavy clients
BUDGET_MIB = 192

Action = Callable[[random.Random], Awaitable[str]]


@contextlib.contextmanager
def own_server(binary: Path, model: str, cap_mib: int) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """Once it has loaded, the kernel lets the server map only `cap_mib` more for writing. Past that, malloc fails."""
    flags = ["--port", "0", "--request-memory-mib", str(BUDGET_MIB), *SMALL_POOL]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen([binary.resolve(), "serve", model, *flags], stderr=log)
        try:
            while not (found := re.search(r"on http://127\.0\.0\.1:(\d+)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit("the server did not start")
                time.sleep(0.05)
            cap = int(memory_mib(process.pid, "VmData") + cap_mib) << 20
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
            yield process, int(found[1])
        finally:
            process.kill()
            if process.wait() != 0:
                print(Path(log.name).read_text()[-4000:], file=sys.stderr)


async def generate(port: int, request: dict[str, Any], stream: bool) -> tuple[str, list[int], str]:
    """The reply's text, tokens and finish reason."""
    status, text = await fetch(port, "/v1/completions", json.dumps(request | {"stream": stream}).encode())
    if status != 200 or (stream and not text.endswith("data: [DONE]\n\n")):
        raise ValueError(f"status {status}: {text[-200:]}")
    documents = [event.removeprefix("data: ") for event in text.split("\n\n")[:-2]] if stream else [text]
    parts = [json.loads(document)["choices"][0] for document in documents]
    tokens = [token for part in parts for token in part["token_ids"]]
    return "".join(part["text"] for part in parts), tokens, parts[-1]["finish_reason"]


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


def time_steps(port: int, start: float, end: float) -> list[tuple[float, float]]:
    """When each token of some plain streams arrived, and how long after the one before. It has its own process too."""
    body = json.dumps({"prompt": [1], "max_tokens": 32, "ignore_eos": True, "return_token_ids": True, "stream": True})
    steps: list[tuple[float, float]] = []

    async def follow() -> None:
        while time.monotonic() < end:
            async with exchange(port, "/v1/completions", body.encode()) as reader:
                last = None
                while events := await asyncio.wait_for(reader.read(1 << 16), REPLY_SECONDS):
                    now = time.monotonic()
                    # Tokens that arrive together share the wait.
                    count = sum(ids.count(b",") + 1 for ids in re.findall(rb'"token_ids":\[(.+?)]', events))
                    if count and last:
                        steps.extend([(now, (now - last) / count)] * count)
                    last = now if count else last

    async def follow_all() -> None:
        await asyncio.gather(*(follow() for _ in range(16)))

    asyncio.run(follow_all())
    return [step for step in steps if start <= step[0] < end]


def report_slowdown(steps: list[tuple[float, float]], joined: float) -> float | None:
    """Prints the step times before and after the heavy clients joined. Returns the ratio of their means, if any."""
    phases = [[gap * 1000 for when, gap in steps if (when >= joined) == heavy] for heavy in (False, True)]
    if min(map(len, phases)) < 2:
        return None
    for name, gaps in zip(("without", "with"), phases, strict=True):
        print(
            f"a plain stream's step {name} the heavy clients: mean {statistics.mean(gaps):.2f} ms, median "
            f"{statistics.median(gaps):.2f} ms, 99th percentile {statistics.quantiles(gaps, n=100)[-1]:.2f} ms"
        )
    slowdown = statistics.mean(phases[1]) / statistics.mean(phases[0])
    print(f"slowdown of the mean step: {slowdown:.2f}")
    return slowdown


def memory_mib(pid: int, name: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{name}:")[1].split()[0]) / 1024


async def median_resident_mib(pid: int, seconds: float) -> float:
    """Over the next seconds, since each large request makes it swing."""
    samples = []
    for _ in range(100):
        await asyncio.sleep(seconds / 100)
        samples.append(memory_mib(pid, "VmRSS"))
    return statistics.median(samples)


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

    async def repeat(self, act: Action, rng: random.Random, end: float) -> None:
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
    heavy = await HeavyClients.prepare(port)
    idle_descriptors = descriptors(pid)
    # Many clients are always between two streams, so there are spare ones.
    others = max(streams // 10, 1)
    acts = [clients.stream] * (streams + 8 * others) + [clients.other] * others
    heavy_acts: list[Action] = [heavy.read_slowly] * 32 + [heavy.tokenize] * 8
    heavy_acts += [heavy.follow_costly_grammar] * 2 + [heavy.abandon_costly_grammar]
    start = time.monotonic()
    joined = start + seconds / 5
    end = joined + seconds

    def run_all(actions: Sequence[Action], kind: str) -> Awaitable[object]:
        return asyncio.gather(
            *(clients.repeat(act, random.Random(f"{seed}/{kind}/{i}"), end) for i, act in enumerate(actions))
        )

    with ProcessPoolExecutor(2) as watchers:
        watched = watchers.submit(watch, port, end - start)
        timed = watchers.submit(time_steps, port, start + seconds / 20, end)  # once the queue has filled
        load = run_all(acts, "plain")
        await asyncio.sleep(joined - time.monotonic())
        heavy_load = run_all(heavy_acts, "heavy")
        _, halfway, _, final = [await median_resident_mib(pid, seconds / 4) for _ in range(4)]
        await load
        await heavy_load
        slowest, held = watched.result()
        steps = timed.result()
    await asyncio.sleep(1)  # for the last disconnects to reach the engine
    kept_descriptors = descriptors(pid) - idle_descriptors
    gauges = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
    left = {name: await metric(port, name) for name in gauges}
    held_bytes = await metric(port, "request_memory_bytes")
    preemptions = await metric(port, "num_preemptions_total")
    open_streams = statistics.median(held) - others
    outcomes = clients.outcomes
    peak = memory_mib(pid, "VmHWM")

    print(f"requests: {dict(outcomes)}; preemptions: {preemptions:.0f}")
    print(f"open streams in the engine: a median of at least {open_streams:.0f}")
    print(f"resident memory: {halfway:.1f} MiB halfway, {final:.1f} MiB at the end, {peak:.1f} MiB at most")
    print(f"slowest /health of {len(held)}: {slowest * 1000:.1f} ms")
    slowdown = report_slowdown(steps, joined)
    expected = ("correct", "disconnected", "refused", "read slowly", "tokenized", "constrained", "left compiling")
    checks = {
        "wrong or lost replies": outcomes["wrong"] + outcomes["lost"] > 0,
        "memory grew": final - halfway > MAX_GROWTH_MIB,
        f"the engine did not empty: {left}": any(left.values()),
        f"{kept_descriptors} descriptors stayed open": kept_descriptors > MAX_KEPT_DESCRIPTORS,
        f"{held_bytes:.0f} bytes stayed in the budget": held_bytes > MAX_KEPT_BYTES,
        "the timed streams spent a whole phase in the queue; raise --seconds or lower --streams": slowdown is None,
        "plain streams were slowed": slowdown is not None and slowdown > MAX_SLOWDOWN,
        "/health was slow": slowest > MAX_HEALTH_SECONDS,
        "too few streams were open": open_streams < streams,
        "part of the load never happened": not (preemptions and all(outcomes[name] for name in expected)),
    }
    return [fault for fault, happened in checks.items() if happened]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="such as build/talus")
    parser.add_argument("--model", default=str(TINY_MODEL))
    parser.add_argument("--seconds", type=float, default=600, help="with heavy clients; a fifth more comes first")
    parser.add_argument("--streams", type=int, default=1000, help="how many to keep open")
    parser.add_argument("--memory-cap-mib", type=int, default=512, help="what the server may take after its start")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with own_server(args.binary, args.model, args.memory_cap_mib) as (process, port):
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
