#!/usr/bin/env python3
"""Times n-gram speculation against plain decoding over HTTP, in turns. Further arguments go to `talus serve`."""

import argparse
import contextlib
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from servers import request, running_server

PASSAGE = (
    "The old mill stood at the edge of the village, where the river narrowed and ran quick over the stones. Every "
    "morning the miller opened the gate, and the wheel began to turn with a long wooden groan. Farmers came down from "
    "the hills with sacks of barley and rye, and while they waited they traded news of weather, prices and weddings. "
    "In the dry summer of that year the water fell so low that the wheel stopped for the first time in living memory. "
    "The miller did not complain. He mended the roof, dressed the stones, and taught his daughter to keep the accounts."
)
TOPICS = ["tides", "bread", "chess", "volcanoes", "violins", "bees", "glaciers", "maps"]
FORMS = ["Tell me about {}.", "Why do people find {} interesting?", "Write a poem on {}.", "Teach a child about {}."]
CHATS = [form.format(topic) for form in FORMS for topic in TOPICS]

# Prompts, how many are sent at once, and the most tokens a reply.
TASKS = {
    "rewrite a text": ([f"Correct any spelling mistakes in this text. Reply with the text only.\n\n{PASSAGE}"], 1, 128),
    "open chat": (CHATS[::11], 1, 64),
    "32 chats at once": (CHATS, 32, 48),
}
NGRAM = {"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_min": 2, "prompt_lookup_max": 5}
MODES = {"plain": None, "fixed": NGRAM, "adaptive": NGRAM | {"adaptive": True}}


def ask(port: int, tokens: int, prompt: str) -> str:
    body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": tokens}
    return str(json.loads(request(port, "/v1/chat/completions", body))["choices"][0]["message"]["content"])


def run_task(port: int, prompts: list[str], concurrency: int, tokens: int) -> tuple[float, list[str]]:
    start = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as clients:
        replies = list(clients.map(partial(ask, port, tokens), prompts))
    return time.perf_counter() - start, replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--talus", default="build/talus")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    args, flags = parser.parse_known_args()

    with contextlib.ExitStack() as stack:
        ports = []
        for config in MODES.values():
            drafting = ["--speculative-config", json.dumps(config)] if config else []
            ports.append(stack.enter_context(running_server([args.talus, "serve", args.model, *flags, *drafting])))
        print("| Task | Plain, s | Speed-up, fixed | Speed-up, adaptive |")
        for name, task in TASKS.items():
            # The first round fills the prefix cache, so that the others time decoding.
            rounds = [[run_task(port, *task) for port in ports] for _ in range(1 + args.rounds)][1:]
            if any(replies != runs[0][1] for runs in rounds for _, replies in runs):
                raise ValueError(f"speculation changed a reply in the task '{name}'")
            gains = (statistics.median(runs[0][0] / runs[mode][0] for runs in rounds) for mode in (1, 2))
            seconds = statistics.median(runs[0][0] for runs in rounds)
            print(f"| {name} | {seconds:.2f} | {' | '.join(f'{gain:.3f}' for gain in gains)} |", flush=True)


if __name__ == "__main__":
    main()
