"""Runs grammars through tests/grammar/driver.cpp, which has the server's compiler and matcher but no model."""

import json
import subprocess
from itertools import permutations, product

from conftest import CHECKPOINTS, TALUS


class RefusedError(Exception):
    """What the server answers with a 400."""


class Driver:
    def __init__(self):
        command = [TALUS.parent / "tests" / "grammar_driver", CHECKPOINTS / "llama"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def run(self, schema, texts=(), samples=0, strict=True, kind="json"):
        """Those of the texts that can be written, and random replies."""
        text = schema if kind == "regex" else json.dumps(schema)
        request = {"kind": kind, "text": text, "strict": strict, "texts": list(texts), "samples": samples}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RefusedError(reply["error"])
        assert "fault" not in reply, (text, reply["fault"])
        return {text for text, matches in zip(texts, reply["matches"], strict=True) if matches}, reply["samples"]


def orderings(value):
    """The value's JSON with its members in each order, since a grammar allows only one."""
    if isinstance(value, list):
        return [f"[{', '.join(items)}]" for items in product(*map(orderings, value))]
    if isinstance(value, dict):
        members = [[f"{orderings(name)[0]}: {text}" for text in orderings(inner)] for name, inner in value.items()]
        return ["{" + ", ".join(texts) + "}" for order in permutations(members) for texts in product(*order)]
    return [json.dumps(value, ensure_ascii=False)]
