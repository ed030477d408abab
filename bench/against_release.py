#!/usr/bin/env python3
"""Times talus beside another build of it, such as the last release, in turns.

    against_release.py CONFIG_FOLDER OLD_PROGRAM

The work is compare.py's, on random weights. It prints the median tokens/s of each, and the median and the range of the
rounds' ratios. The two take turns at going first, since a machine's speed drifts.
"""

import argparse
import os
from statistics import median

from compare import talus_rate

# KIND:SIZE:WEIGHTS
DEFAULT_WORK = [f"{work}:{weights}" for work in ("prefill:512", "decode:32") for weights in ("bf16", "int8", "int4")]
DEFAULT_WORK += ["http:32:int8"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("old")
    parser.add_argument("--talus", default="build/talus")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--work", nargs="+", default=DEFAULT_WORK, metavar="KIND:SIZE:WEIGHTS")
    args = parser.parse_args()

    print("| Work | Weights | New | Old | Ratio | Range |\n|---|---|---|---|---|---|")
    for work in args.work:
        kind, size, weights = work.split(":")
        new: list[float] = []
        old: list[float] = []
        for turn in range(args.rounds):
            sides = [(args.talus, new), (args.old, old)]
            for program, rates in reversed(sides) if turn % 2 else sides:
                settings = argparse.Namespace(talus=program, model=args.model, threads=args.threads)
                rates.append(talus_rate(settings, weights, kind, int(size)))
        ratios = [ours / theirs for ours, theirs in zip(new, old, strict=True)]
        figures = (
            f"{median(new):.1f} | {median(old):.1f} | {median(ratios):.3f} | {min(ratios):.2f} to {max(ratios):.2f}"
        )
        print(f"| {kind} {size} | {weights} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
