"""The soak test's heavy clients: those that would harm the others, if the server let them."""

import asyncio
import contextlib
import json
import random
import re
import sys
from dataclasses import dataclass
from typing import Any, Self

from soak_http import REPLY_SECONDS, exchange, fetch, split_response

LONG_TEXT = json.dumps({"prompt": "The quick brown fox, 2024; élan. " * 30_000}).encode()  # 1 MB
# Megabytes of reply each.
LONG_REPLIES = [
    ("/v1/completions", {"prompt": list(range(64)), "n": 32, "max_tokens": 4, "echo": True, "logprobs": 20, "seed": 1}),
    ("/detokenize", {"tokens": list(range(500)) * 1000}),
]
AMBIGUOUS_REGEX = r"(\w+\s?)+\."  # each mask costs more than the last


def content_of(reply: str) -> str:
    """Without a completion's id, time and usage, which differ from one reply to the next."""
    return re.sub(r'^{"id":.*?"choices"', "", reply, count=1).partition(',"usage":{')[0]


def large_schema(prefix: str) -> dict[str, Any]:
    """It takes seconds to compile. One that finished would stay in the cache of grammars, and look like a leak."""
    fields = {f"{prefix}_{i}": {"type": "string", "pattern": f"{i}[0-9]{{8}}$"} for i in range(200)}
    return {"type": "object", "properties": fields}


@dataclass
class HeavyClients:
    """Each action is one request, and returns its outcome. The memory budget may put any of them off with a 429."""

    port: int
    long_replies: list[tuple[str, bytes, str]]  # the route, the body, and the idle server's reply
    long_text_tokens: str

    @classmethod
    async def prepare(cls, port: int) -> Self:
        bodies = [(path, json.dumps(fields).encode()) for path, fields in LONG_REPLIES]
        replies = [(path, body, content_of((await fetch(port, path, body))[1])) for path, body in bodies]
        return cls(port, replies, (await fetch(port, "/tokenize", LONG_TEXT))[1])

    async def read_slowly(self, rng: random.Random) -> str:
        """Takes 20 KB a second for a while, and then leaves or reads the rest."""
        path, body, expected = rng.choice(self.long_replies)
        async with exchange(self.port, path, body) as reader:
            response = b""
            for _ in range(rng.randint(2, 40)):
                response += await asyncio.wait_for(reader.read(10_000), REPLY_SECONDS)
                await asyncio.sleep(0.5)
            if rng.random() < 0.5:
                return "left unread"
            status, text = split_response(response + await asyncio.wait_for(reader.read(), REPLY_SECONDS))
        return await self.judge("read slowly", status, content_of(text) == expected)

    async def tokenize(self, _rng: random.Random) -> str:
        status, text = await fetch(self.port, "/tokenize", LONG_TEXT)
        return await self.judge("tokenized", status, text == self.long_text_tokens)

    async def follow_costly_grammar(self, rng: random.Random) -> str:
        fields = {"prompt": [1], "n": 8, "max_tokens": 32, "guided_regex": AMBIGUOUS_REGEX, "seed": rng.randrange(999)}
        status, text = await fetch(self.port, "/v1/completions", json.dumps(fields).encode())
        stopped = status == 400 and "cannot be followed" in text  # by the limit on one mask's time
        return "constrained" if stopped else await self.judge("constrained", status, '"index":7' in text)

    async def abandon_costly_grammar(self, rng: random.Random) -> str:
        """Asks for a schema that is never in the cache, and leaves while it compiles."""
        fields = {"prompt": [1], "max_tokens": 1, "guided_json": large_schema(f"{rng.getrandbits(64):x}")}
        async with exchange(self.port, "/v1/completions", json.dumps(fields).encode()) as reader:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(reader.read(), rng.uniform(0, 0.5))
        await asyncio.sleep(1)
        return "left compiling"

    @staticmethod
    async def judge(outcome: str, status: int, is_right: bool) -> str:
        if status == 429:
            await asyncio.sleep(1)
            return "put off"
        if status == 200 and is_right:
            return outcome
        print(f"a wrong reply, with status {status}, in place of '{outcome}'", file=sys.stderr)
        return "wrong"
