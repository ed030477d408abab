#!/usr/bin/env python3
"""Records the exact tokens and logprobs that a talus program gives for the test checkpoints, or compares with a record.

    tools/compare_bits.py record OLD/build/talus bits.json
    tools/compare_bits.py compare build/talus bits.json

Bits depend on the instruction set, so record and compare on the same kind of processor.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

CHECKPOINTS = Path(__file__).resolve().parents[1] / "tests/data/checkpoints"
PRECISIONS = {
    "float32": ["--dtype", "float32"],
    "default": [],
    "int8": ["--quantization", "int8"],
    "int4": ["--quantization", "int4"],
    "int8-kv": ["--kv-cache-dtype", "int8"],
}
ISAS = {"best": [], "generic": ["--cpu-isa", "generic"]}
ALTERNATIVES = 3
SAMPLINGS = {
    "greedy": {"temperature": 0, "echo": True},
    "seeded": {"temperature": 1, "seed": 1},
    "filtered": {"temperature": 0.8, "seed": 2, "top_k": 40, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.2},
}
NEW_TOKENS = 12
PATIENCE = 300  # seconds

# For each request, and each position in it: the token, its logprob, and the logprobs of the best tokens.
Replies = dict[str, list[list[Any]]]


class RunFailed(Exception):
    """talus gave no replies. `refused` tells its one-line error from a crash."""

    def __init__(self, message: str, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


@dataclass
class Runner:
    program: Path
    checkpoints: Path
    flags: list[str]

    def replies(self, run: str) -> Replies:
        """Answers the checkpoint's reference prompts in a run, which is named CHECKPOINT/PRECISION/ISA."""
        name, precision, isa = run.split("/")
        folder = self.checkpoints / name
        with tempfile.TemporaryDirectory() as scratch:
            requests, results = Path(scratch, "requests.jsonl"), Path(scratch, "results.jsonl")
            requests.write_text("".join(json.dumps(request) + "\n" for request in requests_for(folder)))
            command = [str(self.program), "batch", str(folder), "-i", str(requests), "-o", str(results)]
            command += ["--skip-tokenizer-init", "--threads", "1", "--log-level", "error"]
            command += [*PRECISIONS[precision], *ISAS[isa], *self.flags]
            try:
                done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
            except subprocess.TimeoutExpired as timeout:
                raise RunFailed(f"no answer in {PATIENCE} seconds") from timeout
            if done.returncode != 0:
                raise RunFailed(f"exit status {done.returncode}: {done.stderr.strip()}", done.returncode == 1)
            lines = [json.loads(line) for line in results.read_text().splitlines()]
        return {line["custom_id"]: positions_of(line) for line in lines}


def requests_for(folder: Path) -> Iterator[dict[str, Any]]:
    cases = json.loads((folder / "expected.json").read_bytes())["cases"]
    for (number, case), (sampling, fields) in product(enumerate(cases), SAMPLINGS.items()):
        body = {"prompt": case["prompt"], "max_tokens": NEW_TOKENS, "ignore_eos": True, "logprobs": ALTERNATIVES}
        yield {
            "custom_id": f"prompt {number} of {len(case['prompt'])} tokens, {sampling}",
            "method": "POST",
            "url": "/v1/completions",
            "body": body | fields,
        }


def positions_of(result: dict[str, Any]) -> list[list[Any]]:
    if result["error"]:
        raise RunFailed(f"{result['custom_id']}: {result['error']['message']}")
    logprobs = result["response"]["body"]["choices"][0]["logprobs"]
    columns = (logprobs[key] for key in ("tokens", "token_logprobs", "top_logprobs"))
    return [list(position) for position in zip(*columns, strict=True)]


def first_difference(recorded: Replies, found: Replies) -> str | None:
    for request in sorted(recorded.keys() | found.keys()):
        for position, (old, new) in enumerate(zip_longest(recorded.get(request, []), found.get(request, []))):
            if old != new:
                return f"{request}, position {position}\n  recorded {old}\n  found    {new}"
    return None


def record(runner: Runner, path: Path, only: re.Pattern[str]) -> int:
    """Leaves out the runs that the program refuses, such as a precision that a checkpoint does not allow."""
    names = sorted(file.parent.name for file in runner.checkpoints.glob("*/expected.json"))
    runs = {}
    for run in filter(only.search, map("/".join, product(names, PRECISIONS, ISAS))):
        try:
            runs[run] = runner.replies(run)
        except RunFailed as failure:
            print(f"{run}: {'left out' if failure.refused else 'failed'}, {failure}")
            if not failure.refused:
                return 1
    if not runs:
        print("there is nothing to record")
        return 1
    path.write_text(json.dumps(runs, separators=(",", ":")) + "\n")
    print(f"recorded {len(runs)} runs in {path}")
    return 0


def compare(runner: Runner, path: Path, only: re.Pattern[str], keep_going: bool) -> int:
    runs = {run: replies for run, replies in json.loads(path.read_bytes()).items() if only.search(run)}
    if not runs:
        print(f"{path} has no such run")
        return 1
    differing = 0
    for run, recorded in runs.items():
        try:
            difference = first_difference(recorded, runner.replies(run))
        except RunFailed as failure:
            difference = str(failure)
        if difference:
            print(f"{run}: {difference}", flush=True)
            if not keep_going:
                return 1
            differing += 1
    print(f"{len(runs) - differing} of {len(runs)} runs give the recorded bits")
    return int(differing > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("program", type=Path, help="the talus program")
    parser.add_argument("file", type=Path, help="the record, as JSON")
    parser.add_argument("--only", type=re.compile, default="", help="a regex for runs, such as 'qwen3/int8/generic'")
    parser.add_argument("--keep-going", action="store_true", help="show the first difference of every run")
    parser.add_argument("--checkpoints", type=Path, default=CHECKPOINTS, help="a folder of checkpoints' folders")
    parser.add_argument("--flags", default="", help="more flags for talus, as in --flags='--threads 5 --enforce-eager'")
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"{args.program} does not exist")
    runner = Runner(args.program.resolve(), args.checkpoints, args.flags.split())
    if args.action == "record":
        return record(runner, args.file, args.only)
    return compare(runner, args.file, args.only, args.keep_going)


if __name__ == "__main__":
    sys.exit(main())
