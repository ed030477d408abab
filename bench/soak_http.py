"""The soak test's HTTP client. It speaks HTTP/1.0, whose replies end when the connection does and need no decoding."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

REPLY_SECONDS = 120  # a reply that takes longer counts as lost


@contextlib.asynccontextmanager
async def exchange(port: int, path: str, body: bytes = b"", unsent: int = 0) -> AsyncIterator[asyncio.StreamReader]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        writer.write(body[: len(body) - unsent])
        yield reader
    finally:
        writer.transport.abort()


def split_response(response: bytes) -> tuple[int, str]:
    """The status and the body."""
    head, _, text = response.decode().partition("\r\n\r\n")
    return int(head.split()[1]), text


async def fetch(port: int, path: str, body: bytes = b"") -> tuple[int, str]:
    async with exchange(port, path, body) as reader:
        return split_response(await asyncio.wait_for(reader.read(), REPLY_SECONDS))


async def metric(port: int, *names: str) -> float:
    """The sum of these series."""
    _, text = await fetch(port, "/metrics")
    samples = re.findall(rf"^(?:vllm|talus):(?:{'|'.join(names)}){{.*}} (\S+)$", text, re.MULTILINE)
    if len(samples) < len(names):
        raise LookupError(f"/metrics lacks one of {names}")
    return sum(map(float, samples))
